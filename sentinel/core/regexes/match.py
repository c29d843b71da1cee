"""A match from any engine, read as Python's `re.Match` is."""

import re
from collections.abc import Callable, Mapping
from itertools import count, islice
from typing import Any

#: Where the characters for private use start. No escape in a replacement can make one.
_FIRST_MARKER = 0xF0000


class Match:
    """The groups of a match. The engine gives only their positions in the text."""

    __slots__ = ("_engine_span", "_group_count", "_group_numbers", "string")

    def __init__(self, found: Any, text: str, group_count: int, names: Mapping[str, int]) -> None:
        self._engine_span: Callable[[int], tuple[int, int]] = found.span
        self._group_count, self._group_numbers = group_count, names
        self.string = text

    def span(self, group: int | str = 0) -> tuple[int, int]:
        return self._engine_span(self._group_numbers[group] if isinstance(group, str) else group)

    def start(self, group: int | str = 0) -> int:
        return self.span(group)[0]

    def end(self, group: int | str = 0) -> int:
        return self.span(group)[1]

    def __getitem__(self, group: int | str) -> Any:
        """The group's text, or None if it took no part in the match."""
        start, end = self.span(group)
        return None if start < 0 else self.string[start:end]

    def groups(self) -> tuple[Any, ...]:
        return tuple(self[number] for number in range(1, self._group_count + 1))

    def groupdict(self) -> dict[str, Any]:
        return {name: self[number] for name, number in self._group_numbers.items()}


def expander(template: str, group_count: int, names: Mapping[str, int]) -> Callable[[Match], str]:
    """Return a function that fills in a replacement such as `\\1-\\g<name>`.

    Python reads the template. It expands it once, for a stand-in match in which each group is one
    marker character.
    """
    unused = (chr(code) for code in count(_FIRST_MARKER) if chr(code) not in template)
    markers = "".join(islice(unused, group_count + 1))
    openings = {number: f"(?P<{name}>" for name, number in names.items()}
    groups = "".join(f"{openings.get(number, '(')}.)" for number in range(1, group_count + 1))
    stand_in = re.match(f".(?={groups})", markers)
    assert stand_in
    parts = re.split(f"([{markers}])", stand_in.expand(template))
    first, rest = parts[0], list(zip(map(markers.index, parts[1::2]), parts[2::2], strict=True))
    return lambda found: first + "".join((found[group] or "") + text for group, text in rest)
