"""What every forwarder has, and what its sink must do."""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Protocol

import msgspec

from sentinel.master.delivery.outcomes import Attempt
from sentinel.master.forwarders.formats import Document, Format
from sentinel.model.events import Event, parse_tag
from sentinel.model.kinds import Duration, Kind, Size, between

_Patterns = list[Annotated[str, Kind("pattern", parse_tag)]]


class Selection(msgspec.Struct, kw_only=True):
    """Which events go, in what shape, and how many at once."""

    match: _Patterns = msgspec.field(default_factory=lambda: ["*"])
    exclude: _Patterns = []
    where: str | None = None
    format: Format | None = None
    redact: list[str] = []
    start: Literal["oldest", "now"] = "oldest"
    batch_size: Annotated[int, between(1, 10_000)] = 1000
    batch_bytes: Size = 900_000
    batch_wait: Duration = 0.2


class Item(NamedTuple):
    event: Event
    payload: bytes


class Sink(Protocol):
    usual_format: ClassVar[Format]

    def encode(self, event: Event, document: Document) -> bytes: ...

    def send(self, items: Sequence[Item]) -> list[Attempt]:
        """The outcomes of the first items, or of all. It may raise Undelivered for them all."""

    def close(self) -> None: ...


def as_line(document: Document) -> bytes:
    return document.encode() if isinstance(document, str) else msgspec.json.encode(document)


def in_halves(
    send: Callable[[Sequence[Item]], list[Attempt]], items: Sequence[Item], refusal: Attempt
) -> list[Attempt]:
    """For a refusal that does not say which item is at fault, or that they are too many."""
    return [refusal] if len(items) == 1 else send(items[: len(items) // 2])
