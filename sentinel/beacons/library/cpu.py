"""The `cpu` beacon: the share of all processors that is in use stays high."""

from sentinel.beacons.library._spikes import Sample, SpikeSampler, SpikeSettings, spike_beacon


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


configure = spike_beacon(_Cpu, SpikeSettings, "Processor use")
