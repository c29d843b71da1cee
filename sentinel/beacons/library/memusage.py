"""Salt's `memusage` beacon: an event at each interval while memory use is at a level."""

import msgspec
import psutil

from sentinel.beacons.library._options import SALT_INTERVAL, Percent
from sentinel.model.kinds import Duration
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Poll, beacon, poll_with


class Settings(msgspec.Struct):
    percent: Percent
    interval: Duration = SALT_INTERVAL


@beacon(Settings, EventType("", "Memory use is at or above its level.", "memusage", complete=False))
def configure(settings: Settings) -> Poll:
    def poll(memory: Data) -> list[Data]:
        used = psutil.virtual_memory().percent
        return [{"memusage": used}] if used >= settings.percent else []

    return poll_with(poll, settings.interval, "memory use")
