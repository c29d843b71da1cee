"""Puts values where their placeholders stand, in text or in parsed YAML."""

import re
from typing import Any, NamedTuple

from sentinel.core.config.yamlfile import Map
from sentinel.model.errors import Invalid, brief
from sentinel.model.provenance import EventText, Piece, join_pieces, mark_event_text
from sentinel.model.values import normalise

# Private-use characters are plain text to YAML in every position.
_PLACEHOLDER = re.compile("\ue000([0-9]+)\ue001")


class Slot(NamedTuple):
    """The result of one `{{ expression }}`, kept aside while the YAML is parsed."""

    #: Used if the expression is a whole YAML scalar.
    value: Any
    #: Used if it is only part of one.
    piece: Piece


def unknown_slots(count: int) -> list[Slot]:
    """Stand-ins for values, when a template is checked with no event."""
    pieces = (Piece(f"<value {index + 1}>", "event") for index in range(count))
    return [Slot(EventText.of([piece]), piece) for piece in pieces]


def placeholder(index: int) -> str:
    return f"\ue000{index}\ue001"


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def placeholders_in(text: str) -> list[tuple[int, int]]:
    """For each placeholder, the index of its slot and its offset in the text."""
    return [(int(match[1]), match.start()) for match in _PLACEHOLDER.finditer(text)]


def is_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(text))


def from_event(value: Any) -> Any:
    """A copy with all of its text marked as an event's."""
    return mark_event_text(normalise(value), every=True)


def bind_text(text: str, slots: list[Slot]) -> str:
    parts = _PLACEHOLDER.split(text)
    if len(parts) == 1:
        return text
    pieces = (
        slots[int(part)].piece if index % 2 else Piece(part, "operator")
        for index, part in enumerate(parts)
        if part
    )
    return join_pieces(pieces)


def bind(node: Any, slots: list[Slot]) -> Any:
    """Return a copy of the parsed YAML with the slots' values in place of their placeholders."""
    if isinstance(node, str):
        whole = _PLACEHOLDER.fullmatch(node)
        return slots[int(whole[1])].value if whole else bind_text(node, slots)
    if isinstance(node, Map):
        bound = Map(node.at)
        for key, item in node.items():
            if (name := bind_text(key, slots) if isinstance(key, str) else key) in bound:
                raise Invalid(f"{brief(name)} is given twice", at=node.places[key])
            bound.put(name, bind(item, slots), node.places[key])
        return bound
    if isinstance(node, dict):
        return {bind(key, slots): bind(item, slots) for key, item in node.items()}
    return [bind(item, slots) for item in node] if isinstance(node, list) else node
