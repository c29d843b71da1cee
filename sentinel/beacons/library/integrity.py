"""The `integrity` beacon: one event for each change to a watched file."""

from functools import partial

from sentinel.beacons.library._integrity.settings import Settings
from sentinel.plugin.beacons import EventType, Watch, beacon

_FIELDS = "path change before after diff by package alert"


@beacon(
    Settings, EventType("*", "The file at this path changed.", _FIELDS, category="file", level=3)
)
def configure(settings: Settings) -> Watch:
    from sentinel.beacons.library._integrity.source import IntegritySource

    return Watch(partial(IntegritySource, settings))
