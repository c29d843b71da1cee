"""The `heartbeat` beacon: an event at each interval, so that a rule can miss it."""

import msgspec

from sentinel.host.facts import boot_clock
from sentinel.model.kinds import Duration
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Poll, beacon, poll_with


class Settings(msgspec.Struct):
    interval: Duration = 300


@beacon(Settings, EventType("alive", "Sent at each interval.", "uptime"))
def configure(settings: Settings) -> Poll:
    def poll(memory: Data) -> list[Data]:
        return [{"tag": "alive", "uptime": round(boot_clock())}]

    return poll_with(poll, settings.interval, "the clock")
