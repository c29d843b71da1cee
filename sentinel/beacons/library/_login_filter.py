"""Which logins Salt's `wtmp` and `btmp` beacons report: by user, group and time."""

import contextlib
import datetime
import grp
import re
from typing import Annotated, Any

import msgspec

from sentinel.beacons.library._options import by_name
from sentinel.core.config.schema import build
from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Duration, Kind

_Moment = datetime.time | datetime.datetime
_CLOCK = re.compile(r"(\d\d?)(?::(\d\d)(?::(\d\d))?)? ?([ap]m)?")


def _parse_moment(value: object) -> _Moment:
    text = str(value).strip()
    with contextlib.suppress(ValueError):
        if not (found := _CLOCK.fullmatch(text.lower())):
            return datetime.datetime.fromisoformat(text).astimezone().replace(tzinfo=None)
        hour, minute, second = (int(part or 0) for part in found.groups()[:3])
        if found[4] and 1 <= hour <= 12:
            return datetime.time(hour % 12 + (12 if found[4] == "pm" else 0), minute, second)
        if found[2] and not found[4]:
            return datetime.time(hour, minute, second)
    raise Invalid(f"{brief(value)} is not a time", hint="write 8am, 16:30 or 2026-01-31 16:30")


class _TimeRange(msgspec.Struct):
    start: Annotated[Any, Kind("time", _parse_moment)]
    end: Annotated[Any, Kind("time", _parse_moment)]

    def __post_init__(self) -> None:
        if type(self.start) is not type(self.end):
            raise Invalid("only one end has a date", hint="give a date to both, or to neither")

    def contains(self, when: datetime.datetime) -> bool:
        if isinstance(self.start, datetime.datetime):
            return bool(self.start <= when <= self.end)
        after, before = self.start <= when.time(), when.time() <= self.end
        return bool(after and before if self.start <= self.end else after or before)


class _Hours(msgspec.Struct):
    time_range: _TimeRange | None = None


_HoursByName = Annotated[dict[str, Any], by_name(lambda _, node: build(_Hours, node or {}))]


def _is_member(user: str, group: str) -> bool:
    try:
        return user in grp.getgrnam(group).gr_mem
    except (KeyError, ValueError):
        return False


class LoginFilter(msgspec.Struct, kw_only=True):
    """The settings that `wtmp` and `btmp` share."""

    users: _HoursByName = {}
    groups: _HoursByName = {}
    defaults: _Hours = msgspec.field(default_factory=_Hours)
    interval: Duration = 5.0

    def admits(self, user: str, seconds: float) -> bool:
        by_group = (hours for group, hours in self.groups.items() if _is_member(user, group))
        user_hours = self.users.get(user) or next(by_group, None)
        if user_hours is None and (self.users or self.groups):
            return False
        time_range = (user_hours and user_hours.time_range) or self.defaults.time_range
        return not time_range or time_range.contains(datetime.datetime.fromtimestamp(seconds))
