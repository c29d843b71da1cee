"""Salt's `wtmp` beacon: an event for each login and logout."""

import msgspec

from sentinel.beacons.bounded import drop_oldest
from sentinel.beacons.library._login_filter import LoginFilter
from sentinel.beacons.login_records import FIELDS, new_logins
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Poll, beacon, poll_with

_FILE = "/var/log/wtmp"
_MAX_TERMINALS = 1000


class _Types(msgspec.Struct):
    login: int = 7
    logout: int = 8


class Settings(LoginFilter, kw_only=True):
    ut_type: _Types = msgspec.field(default_factory=_Types)


@beacon(Settings, EventType("", "A login or logout.", f"{FIELDS} action", complete=False))
def configure(settings: Settings) -> Poll:
    def poll(memory: Data) -> list[Data]:
        # A logout's record names its terminal, but not its user.
        users, events = memory.setdefault("terminals", {}), []
        for seconds, data in new_logins(_FILE, memory):
            if data["type"] == settings.ut_type.login:
                data["action"], users[data["line"]] = "login", data["user"]
                drop_oldest(users, _MAX_TERMINALS)
            elif data["type"] == settings.ut_type.logout:
                data["action"], data["user"] = "logout", users.pop(data["line"], data["user"])
            if settings.admits(data["user"], seconds):
                events.append(data)
        return events

    return poll_with(poll, settings.interval, _FILE)
