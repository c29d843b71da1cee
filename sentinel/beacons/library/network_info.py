"""Salt's `network_info` beacon: an event at each interval while a counter is at a value."""

import operator
from typing import Annotated, Any, Literal

import msgspec
import psutil

from sentinel.beacons.library._options import SALT_INTERVAL, by_name
from sentinel.core.config.schema import build
from sentinel.model.kinds import Duration
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Poll, beacon, poll_with


class _Limits(msgspec.Struct, kw_only=True):
    type: Literal["equal", "greater"] = "equal"
    bytes_sent: int | None = None
    bytes_recv: int | None = None
    packets_sent: int | None = None
    packets_recv: int | None = None
    errin: int | None = None
    errout: int | None = None
    dropin: int | None = None
    dropout: int | None = None

    def are_met(self, counters: dict[str, int]) -> bool:
        compare = operator.gt if self.type == "greater" else operator.eq
        pairs = ((count, getattr(self, name, None)) for name, count in counters.items())
        return any(limit is not None and compare(count, limit) for count, limit in pairs)


class Settings(msgspec.Struct):
    interfaces: Annotated[dict[str, Any], by_name(lambda _, node: build(_Limits, node))]
    interval: Duration = SALT_INTERVAL


@beacon(
    Settings, EventType("", "A counter is at its limit.", "interface network_info", complete=False)
)
def configure(settings: Settings) -> Poll:
    def poll(memory: Data) -> list[Data]:
        found = psutil.net_io_counters(pernic=True)
        return [
            {"interface": name, "network_info": found[name]._asdict()}
            for name, limits in settings.interfaces.items()
            if name in found and limits.are_met(found[name]._asdict())
        ]

    return poll_with(poll, settings.interval, "interface counters")
