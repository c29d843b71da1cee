"""Salt's `diskusage` beacon: an event at each interval for each mount that is at its level."""

import contextlib

import psutil

from sentinel.beacons.library._options import SALT_INTERVAL, parse_each, parse_percent, parse_regex
from sentinel.core.config.yamlfile import Map
from sentinel.core.regexes.regex import Regex
from sentinel.model.errors import Invalid
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Poll, beacon, poll_with


def _parse_limit(mounts: str, percent: object) -> tuple[Regex, float]:
    hint = "put a backslash before a character that is part of the path"
    pattern = parse_regex(mounts if mounts.endswith("$") else f"{mounts}$", hint)
    return pattern, parse_percent(percent)


@beacon(None, EventType("", "A mount is at or above its level.", "diskusage mount", complete=False))
def configure(options: Map) -> Poll:
    interval = options.pop("interval", SALT_INTERVAL)
    if not (limits := list(parse_each(options, _parse_limit).values())):
        raise Invalid("no mount is given", hint="add one with its level, such as `/: 90%`")

    def poll(memory: Data) -> list[Data]:
        mounts, events = [part.mountpoint for part in psutil.disk_partitions(all=True)], []
        for pattern, level in limits:
            for mount in filter(pattern.match, mounts):
                with contextlib.suppress(OSError):
                    if (used := psutil.disk_usage(mount).percent) >= level:
                        events.append({"diskusage": used, "mount": mount})
        return events

    return poll_with(poll, interval, "file systems")
