"""Refuses an SSH host's answer where Salt would parse it as YAML. Elsewhere it stays text."""

import contextlib
import re
from collections.abc import Callable, Iterator

import yaml

from sentinel.core.render.binding import Slot, placeholders_in
from sentinel.model.errors import Place, Refused
from sentinel.model.provenance import join_pieces

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_YAML_SYNTAX = re.compile(r"""\s*([\[{"']|- )""")
_HINT = (
    "to pass it as text, write `| json`, or `| indent` in a `|` block; "
    "to use its parts, write `.splitlines()`, `| load_json` or `| load_yaml`"
)


def _scalars(text: str) -> Iterator[yaml.ScalarToken]:
    # The parser reports a syntax error, with a better message.
    with contextlib.suppress(yaml.YAMLError, UnicodeError):
        tokens = yaml.scan(text, Loader=_LOADER)
        yield from (token for token in tokens if isinstance(token, yaml.ScalarToken))


def check_host_text(text: str, slots: list[Slot], place_of: Callable[[int], Place | None]) -> None:
    """Check where each answer stands in the YAML `text`. `place_of` takes a line, from 0."""
    if not any(slot.piece.source == "host" for slot in slots):
        return
    for scalar in _scalars(text):
        for index, offset in placeholders_in(scalar.value):
            value, piece = slots[index]
            if piece.source != "host":
                continue
            if value != piece.text:
                # It went through a filter such as `json`. In quotes, that filter's text is meant.
                if scalar.style:
                    slots[index] = Slot(join_pieces([piece]), piece)
                continue
            if "\n" in piece.text and scalar.style != "|":
                problem = "has several lines"
            elif not (scalar.style or offset) and _YAML_SYNTAX.match(piece.text):
                problem = "starts with YAML syntax"
            else:
                continue
            raise Refused(
                f"the host's answer {problem}, and is not read as YAML on the master",
                hint=_HINT,
                at=place_of(scalar.start_mark.line),
            )
