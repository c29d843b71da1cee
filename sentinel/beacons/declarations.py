"""Finds a beacon's declaration by name. A beacon's module is imported only when it is asked for."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sentinel.beacons.services.parser_files import built_in_names
from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Invalid, Place, brief, suggest
from sentinel.model.values import Data, normalise
from sentinel.plugin import registry
from sentinel.plugin.beacons import Beacon, EventType, Poll, poll_with

_DEFAULT_INTERVAL = 1.0


def _configure_poll_function(poll: Callable[[Data, Data], Any], written: Data) -> Poll:
    options = {key.lower(): value for key, value in written.items()}
    interval = options.pop("interval", _DEFAULT_INTERVAL)
    options, description = normalise(options), f"{poll.__module__.rpartition('.')[2]}.poll"
    return poll_with(
        lambda memory: poll(copy.deepcopy(options), memory) or [], interval, description
    )


def beacon_names() -> list[str]:
    return sorted({*registry.module_names("beacons"), *built_in_names()})


def find_beacon(kind: str, *, has_parser: bool = False) -> Beacon:
    """A beacon's module, or else its parser. `has_parser` says that the user has written one."""
    if not (modules := registry.load_module("beacons", kind)):
        if has_parser or kind in built_in_names():
            from sentinel.beacons.services.service_beacon import service_beacon

            return service_beacon(kind)
        hint = suggest(kind, beacon_names())
        raise Invalid(f"there is no {brief(kind)} beacon", hint=hint)
    members = vars(modules[0])
    for member in members.values():
        if isinstance(member, Beacon):
            return member
    # A bare `poll` is short for a beacon that polls, and declares no settings and no events.
    if "poll" in members:
        return Beacon(partial(_configure_poll_function, members["poll"]), None, ())
    hint = "define poll(options, memory) in it, or a function with @beacon"
    raise Invalid("this plug-in is not a beacon", hint=hint, at=Place(str(modules[0].__file__)))


def declared_events(kind: str) -> Sequence[EventType]:
    """The events that a beacon declares; none if this host has no such beacon that loads."""
    try:
        return find_beacon(kind).events
    except (Invalid, SystemExit):
        return ()


def matching_events(events: Sequence[EventType], pattern: str) -> list[EventType]:
    """The events that a tag, or a rule's glob, can mean. It starts after the beacon's name."""
    if exact := [event for event in events if event.tag == pattern]:
        return exact
    matches = glob_matcher(pattern)
    # Several of Salt's beacons send an empty tag. Any pattern for them is accepted.
    return [each for each in events if matches(each.tag) or glob_matcher(each.tag or "*")(pattern)]
