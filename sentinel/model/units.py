"""Durations, sizes and instants, as people write and read them."""

import math
import re
import time
from datetime import UTC, datetime
from functools import lru_cache

from sentinel.model.errors import Invalid, brief

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_BYTES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "": 1}
LONGEST_DURATION = 365 * 86400
_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"


def parse_duration(value: object) -> float:
    match = re.fullmatch(_NUMBER + r" ?([smhd]?)", str(value).strip().lower())
    seconds = float(match[1]) * _SECONDS[match[2] or "s"] if match else 0
    if not 0 < seconds <= LONGEST_DURATION:
        hint = "write seconds, or a number with a unit: 90s, 10m, 2h, 7d"
        raise Invalid(f"{brief(value)} is not a duration above zero and up to 365d", hint=hint)
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    parts, rest = [], round(seconds)
    for unit, length in _SECONDS.items():
        count, rest = divmod(rest, length)
        parts.append(f"{count}{unit}" if count else "")
    return "".join(parts)


def parse_size(value: object) -> int:
    match = re.fullmatch(_NUMBER + r" ?([kmgt]?)(?:i?b)?", str(value).strip().lower())
    size = int(float(match[1]) * _BYTES[match[2]]) if match else 0
    if size <= 0:
        raise Invalid(f"{brief(value)} is not a size", hint="write bytes, or 64KiB, 256MiB, 2GiB")
    return size


def parse_instant(value: object) -> float:
    """A time in ISO 8601, or seconds since 1970.

    With no zone it is UTC, as Sentinel prints times, so it means the same on every host.
    """
    try:
        if isinstance(value, int | float):
            return datetime.fromtimestamp(value, UTC).timestamp()
        instant = datetime.fromisoformat(str(value))
        return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError, OSError):
        hint = "write it like 2026-01-02T03:04, which is UTC, or 2026-01-02T03:04+01:00"
        raise Invalid(f"{brief(value)} is not a time", hint=hint) from None


def parse_time_or_age(text: str) -> float:
    """A time as `parse_instant` reads it, or a duration before now."""
    if re.match(r"\d{4}-", text):
        # In a URL, the + of a zone arrives as a space.
        return parse_instant(re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", r"\1+", text))
    try:
        return time.time() - parse_duration(text)
    except Invalid:
        hint = "write it like 2h or 2026-01-02T03:04:05Z"
        raise Invalid(f"{brief(text)} is not a time or a duration", hint=hint) from None


# An event's times are often the same as each other, and as those of the event before it.
@lru_cache(maxsize=8)
def format_time(instant: float) -> str:
    fraction, whole = math.modf(instant)
    seconds, micros = divmod(int(whole) * 1_000_000 + round(fraction * 1e6), 1_000_000)
    return f"{_format_second(seconds)}.{micros:06}Z"


# Most times that are shown together fall in a few seconds.
@lru_cache(maxsize=64)
def _format_second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()[:-6]
