"""The `discovery` beacon: finds the servers that run, and sets up a beacon for each."""

from pathlib import Path
from typing import Any

import msgspec

from sentinel.beacons.context import BeaconContext
from sentinel.beacons.polling import PollingSource, SampleParser
from sentinel.beacons.services.parser_files import built_in_names, read_parser
from sentinel.model.kinds import Duration
from sentinel.plugin.beacons import EventType, Reading, Sampler, Source, Watch, beacon


class Settings(msgspec.Struct, kw_only=True):
    interval: Duration = 5
    #: Whether the minion's first start looks back over the recent logs.
    look_back: bool = True
    #: The minion fills these in: the user's parsers, and the kinds that the user has set up.
    parsers: dict[str, Any] = {}
    set_up: dict[str, bool] = {}


class _Source(PollingSource):
    """A `Poll` beacon has no context, and this one needs the minion's state folder."""

    context: BeaconContext

    def read(self) -> Reading:
        reading, parse = super().read(), SampleParser(None).parse
        findings = (finding for line in reading.lines for finding in parse(line, 0))
        records = [self.context.event(each.tag, each.data) for each in findings]
        return Reading([], reading.must_save, records)


def discoverer(settings: Settings, state: Path) -> Sampler:
    from sentinel.beacons.services.discovery import Discoverer

    names = {*built_in_names(), *settings.parsers}
    parsers = {name: read_parser(name, settings.parsers.get(name)) for name in sorted(names)}
    return Discoverer(parsers, settings.set_up, state)


@beacon(
    Settings,
    EventType("watched", "A server was found, or its logs have changed.", "service logs reason"),
    EventType(
        "unwatched", "A server runs, and attacks on it cannot be seen.", "service logs reason"
    ),
)
def configure(settings: Settings) -> Watch:
    def open_source(position: Any, context: BeaconContext) -> Source:
        source = _Source(discoverer(settings, context.state), settings.interval, position)
        source.context = context
        return source

    return Watch(open_source)
