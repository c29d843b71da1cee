"""Hours of the week, such as `Sat,Sun 22:00-04:00 Europe/Berlin`, for waves and conditions."""

import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

from sentinel.model.errors import Invalid, brief

_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DAY_MINUTES = 1440
_SPAN = "(?:{0})(?:-(?:{0}))?".format("|".join(_DAYS))
_TIME = "(?:[01]?[0-9]|2[0-4])(?::[0-5][0-9])?"
_PERIOD = re.compile(
    rf"(?i)({_SPAN}(?:, ?{_SPAN})*)? ?(?:({_TIME}) ?- ?({_TIME}))?(?: ([a-z]\S*))?"
)


class WeeklyPeriod(NamedTuple):
    #: The days on which it starts; Monday is 0.
    days: frozenset[int]
    #: In minutes from midnight. If they are equal, it lasts a whole day.
    start: int
    end: int
    zone: tzinfo

    def holds(self, instant: float) -> bool:
        local = datetime.fromtimestamp(instant, self.zone)
        # A night belongs to the day on which it began.
        days, minutes = divmod(local.hour * 60 + local.minute - self.start, DAY_MINUTES)
        length = (self.end - self.start) % DAY_MINUTES or DAY_MINUTES
        return minutes < length and (local.weekday() + days) % 7 in self.days


def _minutes(time: str) -> int:
    hours, _, minutes = time.partition(":")
    return int(hours) * 60 + int(minutes or 0)


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = "name a zone like Europe/Berlin"
        raise Invalid(f"there is no time zone {brief(name)}", hint=hint) from None


@lru_cache(maxsize=256)
def parse_period(text: str, zone: str = "UTC") -> WeeklyPeriod:
    """`zone` applies if the text names none."""
    match = _PERIOD.fullmatch(" ".join(text.split()))
    if not match or not (match[1] or match[2]):
        hint = "write it like `22:00-06:00`, `sat,sun` or `mon-fri 9-17 Europe/Berlin`"
        raise Invalid(f"{brief(text)} is not a period", hint=hint)
    days: set[int] = set()
    for span in (match[1] or "mon-sun").lower().replace(" ", "").split(","):
        first, last = _DAYS.index(span[:3]), _DAYS.index(span[-3:])
        days.update((first + n) % 7 for n in range((last - first) % 7 + 1))
    start, end = _minutes(match[2] or "0"), _minutes(match[3] or "24")
    return WeeklyPeriod(frozenset(days), start, end, _zone(match[4] or zone))
