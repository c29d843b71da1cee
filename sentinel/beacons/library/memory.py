"""The `memory` beacon: little memory stays available."""

from functools import partial

import psutil

from sentinel.beacons.context import Beacon
from sentinel.beacons.library._options import (
    Delay,
    Percent,
)
from sentinel.beacons.library._spikes.sampler import Sample, SpikeSampler
from sentinel.beacons.library._spikes.settings import SpikeSettings
from sentinel.beacons.polling import sampled


class Settings(SpikeSettings, kw_only=True):
    duration: Delay = 60.0
    margin: Percent = 10.0


class _Memory(SpikeSampler):
    description = "memory use"
    unit = "percent"
    ranking = "memory_bytes"

    def measure(self) -> list[Sample]:
        return [Sample(psutil.virtual_memory().percent)]


def configure(settings: Settings) -> Beacon:
    return sampled(partial(_Memory, settings), settings.interval)
