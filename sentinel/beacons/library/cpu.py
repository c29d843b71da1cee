"""The `cpu` beacon: the share of all processors that is in use stays high."""

from functools import partial

from sentinel.beacons.library._spikes.sampler import (
    Sample,
    SpikeSampler,
    SpikeSettings,
    spike_events,
)
from sentinel.plugin.beacons import Poll, beacon


class _Cpu(SpikeSampler):
    description = "processor use"
    unit = "percent"
    ranking = "cpu_percent"
    _last: tuple[float, float] | None = None

    def measure(self) -> list[Sample]:
        import psutil

        times = psutil.cpu_times()
        busy = times.user + times.nice + times.system + times.irq + times.softirq
        total = busy + times.idle + times.iowait + times.steal
        last, self._last = self._last, (busy, total)
        if not last or total <= last[1]:
            return [Sample(None)]
        return [Sample(min(100, 100 * (busy - last[0]) / (total - last[1])))]


@beacon(SpikeSettings, *spike_events("Processor use"))
def configure(settings: SpikeSettings) -> Poll:
    return Poll(partial(_Cpu, settings), settings.interval)
