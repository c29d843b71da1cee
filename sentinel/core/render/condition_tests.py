"""Tests for conditions: networks, globs and hours of the day. Each also works as a filter."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import jinja2

from sentinel.core.render.named_list import NamedList
from sentinel.core.weekly_periods import parse_period
from sentinel.model.errors import Invalid
from sentinel.model.network import parse_network
from sentinel.model.units import parse_instant

_LONGEST_SHORT_LIST = 2000


def _defined_text(value: Any) -> str:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    return str(value)


#: Lists that a template writes out or builds, with their indexes. Few long ones are kept.
_short_list = lru_cache(maxsize=256)(NamedList)
_long_list = lru_cache(maxsize=4)(NamedList)


def _as_lists(arguments: Iterable[Any]) -> Iterator[NamedList]:
    """Each named list among the arguments as it is, with its indexes, and one list of the rest."""
    others: list[Any] = []
    for argument in arguments:
        for each in [argument] if isinstance(argument, str | NamedList) else argument:
            if isinstance(each, NamedList):
                yield each
            else:
                others.append(each)
    if texts := tuple(map(_defined_text, others)):
        yield _short_list(texts) if len(texts) <= _LONGEST_SHORT_LIST else _long_list(texts)


def in_network(value: Any, *networks: Any) -> bool:
    lists, text = list(_as_lists(networks)), _defined_text(value)
    # An entry that is no network is an error, whatever the value is.
    for each in lists:
        each.index_networks()
    try:
        candidate = parse_network(text)
    except Invalid:
        return False
    return any(each.has_network_around(candidate) for each in lists)


def like(value: Any, *globs: Any) -> bool:
    text = _defined_text(value)
    return any(each.has_glob_for(text) for each in list(_as_lists(globs)))


def during(instant: Any, period: str, zone: str = "UTC") -> bool:
    """`period` is like `22:00-06:00`, `sat-sun` or `mon-fri 9-17`."""
    if not isinstance(period, str):
        raise Invalid("during: the period is not text", hint="put it in quotes, as in '9-17'")
    hours = parse_period(period, _defined_text(zone))
    try:
        return hours.holds(parse_instant(_defined_text(instant)))
    except (ValueError, OverflowError, OSError) as error:
        raise Invalid(f"during: {error}", hint="give event.time") from None


HELPERS: dict[str, Callable[..., bool]] = {"in_network": in_network, "like": like, "during": during}
#: A sample value for each test, so that a wrong argument is found when the rule is loaded.
SAMPLES = {"in_network": "192.0.2.1", "like": "", "during": "2026-01-02T03:04:05Z"}
