"""Salt's `memusage` beacon: an event at each interval while memory use is at a level."""

from functools import partial

import msgspec
import psutil

from sentinel.beacons.library._options import (
    SALT_INTERVAL,
    Percent,
)
from sentinel.model.kinds import Duration
from sentinel.model.values import Data
from sentinel.plugin.beacons import (
    EventType,
    Poll,
    Sampler,
    beacon,
)


class Settings(msgspec.Struct):
    percent: Percent
    interval: Duration = SALT_INTERVAL


class _MemUsage(Sampler):
    description = "memory use"

    def __init__(self, settings: Settings) -> None:
        self._level = settings.percent

    def poll(self, memory: Data) -> list[Data]:
        used = psutil.virtual_memory().percent
        return [{"memusage": used}] if used >= self._level else []


@beacon(Settings, EventType("", "Memory use is at or above its level.", "memusage", complete=False))
def configure(settings: Settings) -> Poll:
    return Poll(partial(_MemUsage, settings), settings.interval)
