"""The `network` beacon: an interface's traffic stays high, in or out."""

import time

import msgspec

from sentinel.beacons.library._options import Rate, matcher
from sentinel.beacons.library._spikes import Sample, SpikeSampler, SpikeSettings, spike_beacon

#: What passes these stays on the host, or is counted again on a real interface.
_INTERNAL = ("lo", "veth*", "docker*", "br-*", "virbr*", "vnet*", "cali*", "cni*", "lxc*")


class Settings(SpikeSettings, kw_only=True):
    threshold: Rate | None = None
    clear: Rate | None = None
    margin: Rate = 5 << 20
    interfaces: list[str] = msgspec.field(default_factory=list)


class _Network(SpikeSampler):
    description = "network traffic"
    unit = "bytes/s"
    ranking = "connections"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._has_interface_list = bool(settings.interfaces)
        self._matches = matcher(settings.interfaces or _INTERNAL)
        self._counts: dict[tuple[str, str], int] = {}
        self._counted_at = 0.0

    def measure(self) -> list[Sample]:
        import psutil

        now, last = time.monotonic(), self._counts
        seconds, self._counted_at, self._counts = now - self._counted_at, now, {}
        for name, counters in psutil.net_io_counters(pernic=True, nowrap=False).items():
            if self._matches(name) == self._has_interface_list:
                self._counts[name, "in"] = counters.bytes_recv
                self._counts[name, "out"] = counters.bytes_sent
        problem = "no interface matches `interfaces`; `ip link` lists them"
        self.problem = problem if self._has_interface_list and not self._counts else None
        samples = []
        for (name, direction), count in self._counts.items():
            # A counter that fell was reset, with its interface.
            before = last.get((name, direction), count + 1)
            rate = (count - before) / seconds if before <= count else None
            samples.append(Sample(rate, (("interface", name), ("direction", direction))))
        return samples


configure = spike_beacon(_Network, Settings, "An interface's traffic", "interface direction")
