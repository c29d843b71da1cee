"""Salt's `diskusage` beacon: an event at each interval for each mount that is at its level."""

import contextlib
import re
from functools import partial

import psutil

from sentinel.beacons.library._options import SALT_INTERVAL, parse_each, parse_percent
from sentinel.core.config.yamlfile import Map
from sentinel.model.errors import Invalid
from sentinel.model.values import Data
from sentinel.plugin.beacons import (
    EventType,
    Poll,
    Sampler,
    beacon,
)

_Limit = tuple[re.Pattern[str], float]


def _parse_limit(mounts: str, percent: object) -> _Limit:
    try:
        pattern = re.compile(mounts if mounts.endswith("$") else f"{mounts}$")
    except (re.error, RecursionError, OverflowError) as error:
        hint = "put a backslash before a character that is part of the path"
        raise Invalid(f"not a valid regular expression: {error}", hint=hint) from None
    return pattern, parse_percent(percent)


class _DiskUsage(Sampler):
    description = "file systems"

    def __init__(self, limits: list[_Limit]) -> None:
        self._limits = limits

    def poll(self, memory: Data) -> list[Data]:
        mounts, events = [part.mountpoint for part in psutil.disk_partitions(all=True)], []
        for pattern, level in self._limits:
            for mount in filter(pattern.match, mounts):
                with contextlib.suppress(OSError):
                    if (used := psutil.disk_usage(mount).percent) >= level:
                        events.append({"diskusage": used, "mount": mount})
        return events


@beacon(None, EventType("", "A mount is at or above its level.", "diskusage mount", complete=False))
def configure(options: Map) -> Poll:
    interval = options.pop("interval", SALT_INTERVAL)
    if not (limits := list(parse_each(options, _parse_limit).values())):
        raise Invalid("no mount is given", hint="add one with its level, such as `/: 90%`")
    return Poll(partial(_DiskUsage, limits), interval)
