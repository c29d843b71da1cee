"""Salt's `btmp` beacon: an event for each failed login."""

from sentinel.beacons.library._login_filter import LoginFilter
from sentinel.beacons.login_records import FIELDS, new_logins
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Poll, beacon, poll_with

_FILE = "/var/log/btmp"


@beacon(LoginFilter, EventType("", "A login failed.", FIELDS, complete=False))
def configure(settings: LoginFilter) -> Poll:
    def poll(memory: Data) -> list[Data]:
        logins = new_logins(_FILE, memory)
        return [data for seconds, data in logins if settings.admits(data["user"], seconds)]

    return poll_with(poll, settings.interval, _FILE)
