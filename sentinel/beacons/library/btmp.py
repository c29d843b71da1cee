"""Salt's `btmp` beacon: an event for each failed login."""

from functools import partial

from sentinel.beacons.context import Beacon
from sentinel.beacons.library._login_filter import LoginFilter
from sentinel.beacons.login_records import new_logins
from sentinel.beacons.polling import Sampler, sampled
from sentinel.model.values import Data


class Settings(LoginFilter, kw_only=True):
    pass


class _Btmp(Sampler):
    description = "/var/log/btmp"

    def __init__(self, wanted: LoginFilter) -> None:
        self._wanted = wanted

    def poll(self, memory: Data) -> list[Data]:
        logins = new_logins(self.description, memory)
        return [data for seconds, data in logins if self._wanted.admits(data["user"], seconds)]


def configure(settings: Settings) -> Beacon:
    return sampled(partial(_Btmp, settings), settings.interval)
