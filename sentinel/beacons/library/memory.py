"""The `memory` beacon: little memory stays available."""

from functools import partial

from sentinel.beacons.library._options import Delay, Percent
from sentinel.beacons.library._spikes.sampler import (
    Sample,
    SpikeSampler,
    SpikeSettings,
    spike_events,
)
from sentinel.plugin.beacons import Poll, beacon


class Settings(SpikeSettings, kw_only=True):
    duration: Delay = 60.0
    margin: Percent = 10.0


class _Memory(SpikeSampler):
    description = "memory use"
    unit = "percent"
    ranking = "memory_bytes"

    def measure(self) -> list[Sample]:
        import psutil

        return [Sample(psutil.virtual_memory().percent)]


@beacon(Settings, *spike_events("Memory use"))
def configure(settings: Settings) -> Poll:
    return Poll(partial(_Memory, settings), settings.interval)
