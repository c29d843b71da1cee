"""The `load` beacon: a spike in the load average or, given `averages`, Salt's beacon."""

import os
from functools import partial
from typing import Annotated, Any

import msgspec

from sentinel.beacons.library._options import SALT_INTERVAL, Amount, by_name, parse_amount
from sentinel.beacons.library._spikes import Sample, SpikeSampler, SpikeSettings, spike_events
from sentinel.core.config.schema import build, lower_keys
from sentinel.core.config.yamlfile import Map
from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Duration
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Poll, Sampler, beacon

_PERIODS = ("1m", "5m", "15m")
_SALT_KEYS = {"averages", "emitatstartup", "onchangeonly"}


class _Settings(SpikeSettings, kw_only=True):
    threshold: Amount | None = 2.0 * (os.cpu_count() or 1)
    clear: Amount | None = None
    margin: Amount = 0.5 * (os.cpu_count() or 1)


class _Load(SpikeSampler):
    description = "the load average"
    unit = "load"
    ranking = "cpu_percent"

    def measure(self) -> list[Sample]:
        return [Sample(os.getloadavg()[0])]


def _parse_range(period: str, bounds: object) -> tuple[float, float]:
    if period not in _PERIODS:
        raise Invalid("is not a load average", hint="use 1m, 5m or 15m")
    if not isinstance(bounds, list) or len(bounds) != 2:
        raise Invalid(f"expected two numbers, got {brief(bounds)}", hint="write [LOWEST, HIGHEST]")
    return parse_amount(bounds[0]), parse_amount(bounds[1])


class _SaltSettings(msgspec.Struct, kw_only=True):
    averages: Annotated[dict[str, Any], by_name(_parse_range)]
    onchangeonly: bool = False
    #: This has no effect, just as in Salt, where the first reading is compared with itself.
    emitatstartup: bool = True
    interval: Duration = SALT_INTERVAL


class _SaltLoad(Sampler):
    description = "the load averages"

    def __init__(self, settings: _SaltSettings) -> None:
        self._settings = settings
        self._last: Data = {}

    def poll(self, memory: Data) -> list[Data]:
        now = dict(zip(_PERIODS, os.getloadavg(), strict=True))
        last, self._last = self._last or now, now
        for period, (low, high) in self._settings.averages.items():
            if self._settings.onchangeonly:
                outside = now[period] < low < last[period] or last[period] < high < now[period]
            else:
                outside = not low <= now[period] <= high
            if outside:
                return [now]
        return []


@beacon(
    None,
    *spike_events("The load average"),
    EventType("", "With `averages`: one is outside its range.", "1m 5m 15m", complete=False),
)
def configure(options: Map) -> Poll:
    if _SALT_KEYS & lower_keys(options).keys():
        salt = build(_SaltSettings, options)
        return Poll(partial(_SaltLoad, salt), salt.interval)
    settings = build(_Settings, options)
    return Poll(partial(_Load, settings), settings.interval)
