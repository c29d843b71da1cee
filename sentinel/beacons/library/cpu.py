"""The `cpu` beacon: the share of all processors that is in use stays high."""

from functools import partial

import psutil

from sentinel.beacons.context import Beacon
from sentinel.beacons.library._spikes.sampler import Sample, SpikeSampler
from sentinel.beacons.library._spikes.settings import SpikeSettings
from sentinel.beacons.polling import sampled


class Settings(SpikeSettings, kw_only=True):
    pass


class _Cpu(SpikeSampler):
    description = "processor use"
    unit = "percent"
    ranking = "cpu_percent"
    _last: tuple[float, float] | None = None

    def measure(self) -> list[Sample]:
        times = psutil.cpu_times()
        busy = times.user + times.nice + times.system + times.irq + times.softirq
        total = busy + times.idle + times.iowait + times.steal
        last, self._last = self._last, (busy, total)
        if not last or total <= last[1]:
            return [Sample(None)]
        return [Sample(min(100, 100 * (busy - last[0]) / (total - last[1])))]


def configure(settings: Settings) -> Beacon:
    return sampled(partial(_Cpu, settings), settings.interval)
