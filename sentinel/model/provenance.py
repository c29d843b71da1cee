"""Text that remembers which of its parts came from an event, or from an SSH host."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

#: Text that is harmless in YAML, in a shell and in a path.
_HARMLESS = r"(?!.*\.\.)([A-Za-z0-9]([A-Za-z0-9_.@-]*[A-Za-z0-9])?)?"
#: YAML would read these as another type, and `user: null` means root.
_NOT_TEXT = r"(?i)null|true|false|yes|no|on|off|0[box]\w+|[0-9_]+(\.[0-9_]*)?(e-?[0-9]+)?"
#: Host text that can add no structure to YAML and no code to Jinja, and is quick as a regular
#: expression. Its effect in a shell or a path does not matter: that is on the host that gave it.
_HARMLESS_FROM_HOST = re.compile(r"(-?[\w/](?:[\w ./@=~-]|:(?=[\w/]))*+(?<! ))?")


class Piece(NamedTuple):
    """A part of a string, and who supplied it. The `operator` wrote the rule or the file."""

    text: str
    #: `quoted` is event text that went through the `quote` filter last.
    source: Literal["operator", "event", "quoted", "host"]


class EventText(str):
    """A string with an event's text in it. `pieces` says which parts those are."""

    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> "EventText":
        all_pieces = tuple(pieces)
        text = cls("".join(piece.text for piece in all_pieces))
        text.pieces = all_pieces
        return text


class HostText(str):
    """A string with an SSH host's answer in it, and no event's text.

    It may go anywhere on that host, but must not be run on the master.
    """

    pieces: tuple[Piece, ...]


def join_pieces(pieces: Iterable[Piece]) -> str:
    all_pieces = tuple(pieces)
    if {piece.source for piece in all_pieces} - {"operator"} != {"host"}:
        return EventText.of(all_pieces)
    text = HostText("".join(piece.text for piece in all_pieces))
    text.pieces = all_pieces
    return text


def map_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_text(key, change): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple | Iterator):
        items = [map_text(item, change) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def mark_event_text(value: Any, *, every: bool = False) -> Any:
    """A copy with its text marked as an event's. Harmless text is marked only with `every`."""

    def mark(text: str) -> str:
        harmless = not every and re.fullmatch(_HARMLESS, text) and not re.fullmatch(_NOT_TEXT, text)
        return text if harmless else EventText.of([Piece(str.__str__(text), "event")])

    return map_text(value, mark)


def mark_host_text(value: Any) -> Any:
    """A copy with all but the harmless text marked as an SSH host's."""

    def mark(text: str) -> str:
        # Line breaks at the end are left to YAML, which drops them after a value.
        body = str.__str__(text).rstrip("\n")
        if isinstance(text, EventText) or _HARMLESS_FROM_HOST.fullmatch(body):
            return text
        return join_pieces([Piece(body, "host"), Piece(text[len(body) :], "operator")])

    return map_text(value, mark)


def pieces_of(text: str) -> tuple[Piece, ...]:
    return text.pieces if isinstance(text, EventText) else (Piece(text, "operator"),)


def _holds_instance_of(value: Any, kind: type[str]) -> bool:
    if isinstance(value, dict):
        return any(_holds_instance_of(item, kind) for item in (*value, *value.values()))
    if isinstance(value, list):
        return any(_holds_instance_of(item, kind) for item in value)
    return isinstance(value, kind)


def holds_host_text(value: Any) -> bool:
    return _holds_instance_of(value, HostText)


def holds_event_text(value: Any) -> bool:
    return _holds_instance_of(value, EventText)
