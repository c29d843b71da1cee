"""Matches KEY:VALUE against nested data: grains, pillar or labels.

A delimiter may belong to the path or to the value, so every split is tried. Values are compared
as lower-case text; a list matches by any item, and a mapping by any key.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

from sentinel.core.regexes.regex import InvalidRegex
from sentinel.core.targeting import glob_matcher
from sentinel.core.targeting.regex_terms import regex_matcher
from sentinel.model.errors import Invalid, brief

Comparison = Literal["glob", "regex", "exact"]
MAX_DELIMITERS = 32

_MISSING = object()
_ANY_KEY = "*:"


@lru_cache(maxsize=1024)
def _comparer(pattern: str, comparison: Comparison) -> Callable[[str], object] | None:
    """A test for values, or None for an invalid regular expression, as a wrong split may give."""
    if comparison == "exact":
        return pattern.lower().__eq__
    if comparison == "glob":
        return glob_matcher(pattern.lower())
    try:
        return regex_matcher(pattern.lower())
    except InvalidRegex:
        return None


def keyed_matcher(expression: str, delimiter: str, comparison: Comparison) -> Callable[[Any], bool]:
    if not delimiter or delimiter not in expression:
        raise Invalid(
            f"{brief(expression)} has no {delimiter!r} between a key and a value",
            hint=f"write it like os{delimiter}Debian",
        )
    if sum(map(expression.count, {delimiter, ":"})) > MAX_DELIMITERS:
        raise Invalid(f"{brief(expression)} has more than {MAX_DELIMITERS} delimiters")
    steps = expression.split(delimiter)
    values = (delimiter.join(steps[cut:]) for cut in range(1, len(steps)))
    if not any(_comparer(value, comparison) for value in values):
        raise Invalid(f"the value in {brief(expression)} is not a regular expression")
    return lambda data: _Search(comparison).matches_path(data, expression, delimiter)


def _child(node: Any, step: str) -> Any:
    key: str | int = int(step) if re.fullmatch(r"[-+]?[0-9]{1,18}", step) else step
    if isinstance(node, dict):
        return node.get(step, node.get(key, _MISSING))
    if not isinstance(node, list):
        return _MISSING
    for item in node:
        if isinstance(item, dict) and key in item:
            return item[key]
    return node[key] if isinstance(key, int) and -len(node) <= key < len(node) else _MISSING


class _Search:
    """One search of nested data, by Salt's rules."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        #: Different splits reach the same node, so without this grains could cost 2^depth steps.
        self._tried: set[tuple[int, str]] = set()

    def matches_path(self, data: Any, expression: str, delimiter: str) -> bool:
        node, steps = data, expression.split(delimiter)
        for cut, step in enumerate(steps[:-1], 1):
            node = _child(node, step)
            if cut == 1 and step == "*":
                if self._matches_node(data, expression):
                    return True
            elif node is _MISSING:
                break
            elif node != {} and self._matches_node(node, delimiter.join(steps[cut:])):
                return True
        return False

    def _matches_scalar(self, value: Any, pattern: str) -> bool:
        compare = _comparer(pattern, self._comparison)
        return bool(compare and compare(str(value).lower()))

    def _matches_node(self, node: Any, pattern: str) -> bool:
        if isinstance(node, dict):
            return bool(node) and self._matches_mapping(node, pattern)
        return any(
            (isinstance(item, dict) and self._matches_mapping(item, pattern))
            or self._matches_scalar(item, pattern)
            for item in (node if isinstance(node, list) else [node])
        )

    def _matches_mapping(self, node: dict[Any, Any], pattern: str) -> bool:
        if (id(node), pattern) in self._tried:
            return False
        self._tried.add((id(node), pattern))
        bare = pattern.removeprefix(_ANY_KEY)
        if bare == "*" or bare in node or any(self._matches_scalar(key, bare) for key in node):
            return True
        if self.matches_path(node, bare, ":"):
            return True
        return bare != pattern and any(
            self._matches_any_child(item, bare) for item in node.values()
        )

    def _matches_any_child(self, node: Any, pattern: str) -> bool:
        if isinstance(node, dict):
            return self._matches_mapping(node, pattern)
        items = node if isinstance(node, list) else [node]
        return any(self._matches_scalar(item, pattern) for item in items)
