"""One thing to tell a ticket system, and what its desk must do."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, Protocol, get_args

import msgspec

from sentinel.master.delivery.http import BadStatus
from sentinel.master.delivery.outcomes import Attempt, Undelivered
from sentinel.model.names import derive_id

Severity = Literal["info", "low", "medium", "high", "critical"]

#: Every type of receiver shows a text of this length in full.
SHORTEST_TEXT_LIMIT = 3000


def rank(severity: Severity) -> int:
    return get_args(Severity).index(severity)


class Message(msgspec.Struct, kw_only=True):
    #: A `repeat` is an opening of a ticket that is open already.
    action: Literal["open", "repeat", "comment", "close", "notice"]
    #: The same at every attempt. A ticket's first message has the ticket's id.
    id: str
    ticket: str
    key: str
    title: str
    body: str
    severity: Severity
    details: Any = None
    time: str
    rule: str | None
    cause: str | None
    #: A repeat that says just what the alert before it said.
    unchanged: bool = False

    @property
    def opens(self) -> bool:
        return self.action in ("open", "notice")

    def headline(self, length: int) -> str:
        return " ".join(self.title.split())[:length] or "Sentinel"

    def full_text(self) -> str:
        parts = [self.title if self.action == "repeat" else "", self.body]
        parts.append(msgspec.json.encode(self.details).decode() if self.details else "")
        return "\n\n".join(filter(None, parts)) or (
            "Closed" if self.action == "close" else self.title
        )

    def text(self, length: int = 30_000) -> str:
        if len(text := self.full_text()) <= length:
            return text
        note = f"\n[Cut short. {self._where_to_read()}]"
        return text[: length - len(note)] + note

    def without_text(self) -> "Message":
        body = f"The text of this alert was refused. {self._where_to_read()}"
        id, title = derive_id(self.id, "without text"), self.headline(150)
        return msgspec.structs.replace(self, id=id, title=title, body=body, details=None)

    def _where_to_read(self) -> str:
        tags = f"'sentinel/*/{self.ticket}/*'"
        return f"To read all of it: sentinel event listen --since start --no-follow {tags}"


class Known(NamedTuple):
    #: What the system calls the ticket, once it has been opened there.
    reference: str
    #: When this message was last sent with no clear answer.
    unclear: float | None
    #: The recipients that have this message already.
    reached: list[str]


class NotOpen(Exception):
    """The ticket was closed or deleted at the receiver, or takes no more comments."""


class Skipped(Exception):
    """The receiver is not to be sent this message."""


class PartlyDelivered(Undelivered):
    def __init__(self, attempt: Attempt, reached: list[str]) -> None:
        super().__init__(attempt)
        self.reached = reached


class TicketBackend(Protocol):
    def deliver(self, message: Message, known: Known) -> str | None:
        """Returns the reference of a ticket that it opened, or raises one of the above."""


@contextmanager
def existing_ticket() -> Iterator[None]:
    """Around requests about a ticket that was opened earlier."""
    try:
        yield
    except BadStatus as error:
        if error.status in (404, 410):
            raise NotOpen("it was deleted, or can no longer be seen") from None
        raise


def wait_for_index(known: Known, lag: float) -> None:
    """A search lags behind a write, so not finding a ticket proves nothing until then."""
    if known.unclear and 0 <= time.time() - known.unclear < lag:
        detail = "an earlier attempt may have opened it; looking again"
        raise Undelivered(Attempt("retry", detail, maybe_this_item=True))
