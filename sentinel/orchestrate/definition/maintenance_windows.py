"""Maintenance windows, such as `Sat,Sun 22:00-04:00 Europe/Berlin`."""

import re
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from sentinel.model.errors import Invalid, brief

_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_SPAN = "(?:{0})(?:-(?:{0}))?".format("|".join(_DAYS))
_TIME = r"(?:[01]?\d|2[0-3]):[0-5]\d"
_WINDOW = re.compile(
    rf"(?i)(?:({_SPAN}(?:, *{_SPAN})*) +)?({_TIME}) *- *({_TIME}|24:00)(?: +(\S+))?"
)


class Window(NamedTuple):
    #: The days on which the window opens; Monday is 0.
    days: set[int]
    #: In minutes from midnight.
    opens: int
    closes: int
    zone: tzinfo

    def holds(self, instant: float) -> bool:
        local = datetime.fromtimestamp(instant, self.zone)
        day, minute = local.weekday(), local.hour * 60 + local.minute
        if self.opens < self.closes:
            return day in self.days and self.opens <= minute < self.closes
        if minute >= self.opens:
            return day in self.days
        return minute < self.closes and (day - 1) % 7 in self.days


def _minutes(time: str) -> int:
    hours, minutes = map(int, time.split(":"))
    return hours * 60 + minutes


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = "write it like Europe/Berlin"
        raise Invalid(f"there is no time zone {brief(name)}", hint=hint) from None


def parse_window(text: str) -> Window:
    match = _WINDOW.fullmatch(text.strip())
    if not match or _minutes(match[2]) == _minutes(match[3]):
        hint = "write it like `Mon-Fri 22:00-04:00 Europe/Berlin`; days and zone are optional"
        raise Invalid(f"{brief(text)} is not a window", hint=hint)
    days: set[int] = set()
    for span in (match[1] or "mon-sun").lower().replace(" ", "").split(","):
        first, last = _DAYS.index(span[:3]), _DAYS.index(span[-3:])
        days.update((first + n) % 7 for n in range((last - first) % 7 + 1))
    return Window(days, _minutes(match[2]), _minutes(match[3]), _zone(match[4] or "UTC"))
