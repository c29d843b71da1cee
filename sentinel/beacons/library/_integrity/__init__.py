"""The `integrity` beacon: one event for each change to a watched file."""

from functools import partial

from sentinel.beacons.context import Beacon, watching
from sentinel.beacons.library._integrity.settings import Settings
from sentinel.beacons.library._integrity.source import IntegritySource

__all__ = ["Settings", "configure"]


def configure(settings: Settings) -> Beacon:
    return watching(partial(IntegritySource, settings))
