"""Salt's `btmp` beacon: an event for each failed login."""

from functools import partial

from sentinel.beacons.library._login_filter import LoginFilter
from sentinel.beacons.login_records import FIELDS, new_logins
from sentinel.model.values import Data
from sentinel.plugin.beacons import (
    EventType,
    Poll,
    Sampler,
    beacon,
)


class _Btmp(Sampler):
    description = "/var/log/btmp"

    def __init__(self, wanted: LoginFilter) -> None:
        self._wanted = wanted

    def poll(self, memory: Data) -> list[Data]:
        logins = new_logins(self.description, memory)
        return [data for seconds, data in logins if self._wanted.admits(data["user"], seconds)]


@beacon(LoginFilter, EventType("", "A login failed.", FIELDS, complete=False))
def configure(settings: LoginFilter) -> Poll:
    return Poll(partial(_Btmp, settings), settings.interval)
