"""The `memory` beacon: little memory stays available."""

from sentinel.beacons.library._options import Delay, Percent
from sentinel.beacons.library._spikes import Sample, SpikeSampler, SpikeSettings, spike_beacon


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


configure = spike_beacon(_Memory, Settings, "Memory use")
