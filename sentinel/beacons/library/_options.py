"""Setting types and parsers that several beacons share."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

from sentinel.core.config.schema import as_one_mapping
from sentinel.core.regexes.regex import InvalidRegex, Regex
from sentinel.core.targeting import any_glob_matcher
from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Kind, coerce
from sentinel.model.units import parse_duration, parse_size

Value = TypeVar("Value")

#: The default for Salt's polled beacons. Salt's own, one second, would keep an idle minion busy.
SALT_INTERVAL = 10.0


def parse_amount(value: object) -> float:
    number: float = coerce(value, float)
    if not 0 <= number < math.inf:
        raise Invalid(f"{brief(value)} is not a number from 0 up", hint="write one such as 2.5")
    return number


def parse_percent(value: object) -> float:
    with contextlib.suppress(Invalid):
        if (number := parse_amount(str(value).strip().removesuffix("%"))) <= 100:
            return number
    raise Invalid(f"{brief(value)} is not a percentage", hint="write 0 to 100, such as 90 or 90%")


def _parse_rate(value: object) -> float:
    return parse_size(str(value).removesuffix("/s"))


def _parse_delay(value: object) -> float:
    return 0 if str(value) in ("0", "0.0", "0s") else parse_duration(value)


Amount = Annotated[float, Kind("number", parse_amount)]
Percent = Annotated[float, Kind("percentage", parse_percent)]
Rate = Annotated[float, Kind("bytes a second", _parse_rate)]
Delay = Annotated[float, Kind("duration, or 0", _parse_delay)]


def parse_each(node: object, parse: Callable[[str, Any], Value]) -> dict[str, Value]:
    """Parse each value of a mapping, or of Salt's list of mappings. Errors name the key."""
    entries, parsed = as_one_mapping(node), {}
    for key, value in entries.items():
        try:
            parsed[key] = parse(key, value)
        except Invalid as error:
            place = entries.places[key]
            raise error.within(key[:80], place if place.file else None) from None
    return parsed


def parse_regex(value: object, hint: str | None = None) -> Regex:
    try:
        return Regex(coerce(value, str))
    except InvalidRegex as error:
        raise Invalid(error.message, hint=hint) from None


def by_name(parse: Callable[[str, Any], Any]) -> Kind:
    return Kind("a mapping", lambda node: parse_each(node, parse))


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Return a test for whether a whole name matches any of the globs. `*` also matches `/`."""
    matches = any_glob_matcher(patterns)
    return lambda path: matches(path) is not None
