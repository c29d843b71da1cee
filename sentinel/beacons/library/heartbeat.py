"""The `heartbeat` beacon: an event at each interval, so that a rule can miss it."""

import msgspec

from sentinel.beacons.context import Beacon
from sentinel.beacons.polling import Sampler, sampled
from sentinel.host.facts import boot_clock
from sentinel.model.kinds import Duration
from sentinel.model.values import Data


class Settings(msgspec.Struct):
    interval: Duration = 300


class _Heartbeat(Sampler):
    description = "the clock"

    def poll(self, memory: Data) -> list[Data]:
        return [{"tag": "alive", "uptime": round(boot_clock())}]


def configure(settings: Settings) -> Beacon:
    return sampled(_Heartbeat, settings.interval)
