"""Tests for conditions: networks, globs and hours of the day. Each also works as a filter."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any

import jinja2

from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Invalid, brief
from sentinel.model.network import parse_network
from sentinel.model.units import parse_instant

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_CLOCK = r"([01]?[0-9]|2[0-4])(?::([0-5][0-9]))?"
_DAY = "|".join(_DAYS)
_PERIOD = re.compile(rf"(?:({_DAY})(?:-({_DAY}))?)? ?(?:{_CLOCK}-{_CLOCK})?")


def _defined_text(value: Any) -> str:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    return str(value)


def _as_set(arguments: tuple[Any, ...]) -> frozenset[str]:
    """The arguments as one set. A named list is one already, and is kept with its cached hash."""
    if len(arguments) == 1 and isinstance(arguments[0], frozenset):
        return arguments[0]
    items = (item for each in arguments for item in ([each] if isinstance(each, str) else each))
    return frozenset(map(_defined_text, items))


@lru_cache(maxsize=256)
def _by_prefix(networks: frozenset[str]) -> dict[tuple[int, int], set[int]]:
    """Group networks by IP version and prefix length, so that a long list is no slower
    to search."""
    table: dict[tuple[int, int], set[int]] = {}
    for network in map(parse_network, networks):
        prefix = int(network.network_address) >> network.max_prefixlen - network.prefixlen
        table.setdefault((network.version, network.prefixlen), set()).add(prefix)
    return table


def in_network(value: Any, *networks: Any) -> bool:
    table, text = _by_prefix(_as_set(networks)), _defined_text(value)
    try:
        candidate = parse_network(text)
    except Invalid:
        return False
    return any(
        int(candidate.network_address) >> candidate.max_prefixlen - length in prefixes
        for (version, length), prefixes in table.items()
        if version == candidate.version and length <= candidate.prefixlen
    )


def like(value: Any, *globs: Any) -> bool:
    text = _defined_text(value)
    return any(glob_matcher(glob)(text) for glob in _as_set(globs))


def during(instant: Any, period: str, zone: str = "UTC") -> bool:
    """`period` is like `22:00-06:00`, `sat-sun` or `mon-fri 9-17`."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    if not period.strip() or not (match := _PERIOD.fullmatch(period.strip().lower())):
        hint = "write it like 22:00-06:00, sat-sun or mon-fri 9-17"
        raise Invalid(f"{brief(period)} is not a period", hint=hint)
    try:
        local = datetime.fromtimestamp(parse_instant(_defined_text(instant)), ZoneInfo(zone))
    except (ZoneInfoNotFoundError, ValueError) as error:
        raise Invalid(
            f"during: {error}", hint="give event.time, and a zone like Europe/Oslo"
        ) from None
    first, last, *clock = match.groups()
    hour, minute, end_hour, end_minute = (int(part or 0) for part in clock)
    start, day = hour * 60 + minute, local.weekday()
    length = (end_hour * 60 + end_minute - start) % 1440 or 1440
    minutes_since_start = local.hour * 60 + local.minute - start
    # A night belongs to the day on which it began.
    day = (day - 1) % 7 if minutes_since_start < 0 else day
    first_day = _DAYS.index(first or "mon")
    days = (_DAYS.index(last or first or "sun") - first_day) % 7
    return minutes_since_start % 1440 < length and (day - first_day) % 7 <= days


HELPERS: dict[str, Callable[..., bool]] = {"in_network": in_network, "like": like, "during": during}
#: A sample value for each test, so that a wrong argument is found when the rule is loaded.
SAMPLES = {"in_network": "192.0.2.1", "like": "", "during": "2026-01-02T03:04:05Z"}
