"""Reads the `beacons:` sections of `beacons.d/` and the settings, and defines each beacon."""

import contextlib
import os
import re
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from sentinel.beacons.declarations import find_beacon
from sentinel.beacons.kept_beacons import DISCOVERED, FROM_MASTER, FROM_PILLAR, Kept
from sentinel.beacons.service_options import ServiceOptions, is_discovering
from sentinel.core.config import yamlfile
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import settings_files
from sentinel.core.config.schema import as_one_mapping, build, lower_keys
from sentinel.core.config.unused_settings import misnamed_files
from sentinel.core.config.yamlfile import Map, place_of, read_mapping, read_text
from sentinel.model.errors import Invalid, Place, brief, explain, within
from sentinel.model.kinds import Duration, coerce
from sentinel.model.names import parse_name
from sentinel.model.values import Data
from sentinel.plugin.beacons import Beacon, BeaconInput

#: The file that `beacons.add` and the other `beacons.*` functions write. It is read last.
MANAGED_FILE = "beacons.d/_managed.yaml"
#: The place of a beacon that is defined only to be replayed or checked.
NOT_SET_UP = Place("the command line")

#: Options that every beacon accepts. A beacon that uses one also lists it in its settings.
_COMMON: dict[str, Any] = {
    "enabled": bool,
    "interval": Duration,
    "disable_during_state_run": bool,
    "hung_after": Duration,
}
_HUNG_AFTER = 30.0
_BEACONS_KEY = re.compile(r"""^\{?["']?beacons["']? *:""", re.MULTILINE)
_PARSER_KEYS = re.compile(r"^(?:formats|messages|signatures|ignore) *:", re.MULTILINE)
_FIRST_BEACON = re.compile(
    r"^beacons: *(?:#.*)?\n(?: *(?:#.*)?\n)*(?P<indent> +)(?P<dash>- )?", re.MULTILINE
)


class Definition(NamedTuple):
    """One beacon as the user has set it up."""

    declaration: Beacon
    settings: Any
    input: BeaconInput
    #: Compared on a reload, to tell whether the beacon must be restarted.
    options: Map
    #: How many seconds one read may take before the beacon counts as hung.
    hung_after: float
    at: Place
    #: Its settings as they were written.
    written: object


class Definitions(NamedTuple):
    """All the beacons in the configuration, by name, and what is wrong with it."""

    good: dict[str, Definition]
    broken: dict[str, Invalid]
    #: Files that could not be read at all, so it is not known what they define.
    unreadable: list[Invalid]
    notices: list[str]
    #: Settings of beacons that are not read at all.
    ignored: list[Invalid]
    #: The names of the user's own parsers.
    parsers: list[str]


def define(name: str, node: object, at: Place) -> Definition | None:
    """Check a beacon's options and configure it. Returns None if it is switched off."""
    parse_name(name)
    options = lower_keys(as_one_mapping(node, at))
    specific = Map(at)
    specific.absorb(options)
    kind = str(specific.pop("beacon_module", name)).lower()
    common = {}
    for key in _COMMON.keys() & specific.keys():
        with within(key, specific.places[key]):
            common[key] = coerce(specific.pop(key), _COMMON[key])
    if common.get("enabled") is False:
        return None
    declaration = find_beacon(kind, has_parser="parser" in specific)
    if declaration.settings:
        for key in common.keys() & declaration.settings.__struct_fields__:
            specific.put(key, common[key], at)
        settings: Any = build(declaration.settings, specific)
    else:
        # The keys keep their case, since they may be paths.
        settings = as_one_mapping(node, at)
        for key in [key for key in settings if key.lower() not in specific]:
            del settings[key]
        if "interval" in common:
            settings.put("interval", common["interval"], at)
    beacon_input = declaration(settings)
    if not isinstance(beacon_input, BeaconInput):
        raise Invalid("the function under @beacon must return a FollowLog, a Poll or a Watch")
    hung_after = common.get("hung_after", _HUNG_AFTER)
    return Definition(declaration, settings, beacon_input, options, hung_after, at, node)


def define_or_refuse(name: str, node: object, at: Place) -> Definition | None:
    """Like `define`, but any failure, even in a plug-in, becomes an `Invalid` for this beacon."""
    try:
        return define(name, node, at)
    except Invalid as error:
        raise error.within(f"beacon {name[:80]}", at) from None
    except (Exception, SystemExit) as error:
        raise Invalid(f"beacon {name[:80]}: {explain(error)}", at=at) from None


def _read_section(path: Path, *, is_drop_in: bool) -> Map:
    content = lower_keys(read_mapping(path))
    if is_drop_in and (key := next((key for key in content if key != "beacons"), None)) is not None:
        hint = "the file holds one key, `beacons`, with the beacons indented under it"
        raise Invalid(f"unknown key {brief(key)}", hint=hint, at=content.places[key])
    return as_one_mapping(content.get("beacons"), content.places.get("beacons", content.at))


def _intact_beacons(path: Path) -> Map:
    """From a file with a syntax error, rescue each beacon whose own lines can be parsed."""
    section = Map(Place(str(path)))
    try:
        text = read_text(path)
    except Invalid:
        return section
    if not (first := _FIRST_BEACON.search(text)):
        return section
    next_beacon = re.compile(rf"^{first['indent']}(?={'- ' if first['dash'] else '[^ #-]'})", re.M)
    starts = [each.start() for each in next_beacon.finditer(text, first.start("indent"))]
    for start, end in pairwise([*starts, len(text)]):
        # Blank lines take the place of those before it, so that line numbers stay right.
        entry = "beacons:" + "\n" * text.count("\n", 0, start) + text[start:end]
        with contextlib.suppress(Invalid):
            section.absorb(as_one_mapping(yamlfile.parse_mapping(entry, str(path))["beacons"]))
    return section


def _sources(
    folder: Path,
    changes: ChangeDetector,
    state: Path | None,
    drop_ins: list[Path],
    result: Definitions,
) -> list[Path | Kept]:
    """All that sets beacons up, in the order in which it is read."""
    files, kept = changes.watch_all([*drop_ins, *settings_files(folder, "minion")]), []
    for each in (FROM_MASTER, FROM_PILLAR) if state else ():
        if state and changes.watch(each.file_in(state)).exists():
            if os.path.lexists(policy := changes.watch(folder / "policy")):
                result.ignored.append(each.refused_by(policy))
            else:
                kept.append(each)
    return sorted([*files, *kept], key=lambda source: source == folder / MANAGED_FILE)


def read(
    folder: Path, changes: ChangeDetector, state: Path | None = None
) -> tuple[Map, Definitions]:
    """Read each beacon's options, unchecked. Of two beacons with one name, the later wins.

    `state` is the folder in which the minion keeps the beacons that it was sent or has discovered.
    """
    changes.forget()
    changes.watch_all([folder / "minion", folder / "minion.d"])
    result, beacons = Definitions({}, {}, [], [], [], []), Map(Place(str(folder)))
    folders = changes.watch_tree(folder / "beacons.d")
    drop_ins = list(yamlfile.files_in_all(folders, result.unreadable, ".yaml", ".yml", ".conf"))
    result.ignored.extend(misnamed_files(folders, _BEACONS_KEY))
    for source in _sources(folder, changes, state, drop_ins, result):
        try:
            if isinstance(source, Kept):
                section = source.read(state or folder)
            else:
                section = _read_section(source, is_drop_in=source in drop_ins)
        except Invalid as error:
            result.unreadable.append(error.within(at=Place(str(source))))
            if isinstance(source, Kept) or source not in drop_ins:
                continue
            section = _intact_beacons(source)
        for name in (section.keys() & beacons.keys()) - {"enabled"}:
            node, earlier = section[name], beacons.places[name]
            if isinstance(node, dict) and list(node) == ["enabled"]:
                section.put(name, _with_enabled_from(beacons[name], node), earlier)
            else:
                notice = f"{section.places[name]}: {name} replaces the one at {earlier}"
                result.notices.append(notice)
        beacons.absorb(section)
    if state and is_discovering(beacons) and changes.watch(DISCOVERED.file_in(state)).exists():
        # A damaged copy is written again at the next scan.
        with contextlib.suppress(Invalid):
            found = DISCOVERED.read(state)
            beacons.absorb(found.only_keys(found.keys() - beacons.keys()))
    return beacons, result


def _with_enabled_from(node: Any, switch: Data) -> Any:
    """A later entry that holds only `enabled` leaves the other options as they are."""
    try:
        options = as_one_mapping(node)
    except Invalid:
        return node  # It is reported when it is defined.
    options.put("enabled", switch["enabled"], place_of(switch) or options.at)
    return options


def load(
    folder: Path,
    changes: ChangeDetector,
    state: Path | None = None,
    *,
    also: Collection[str] = (),
    proxies: Collection[str] = (),
) -> Definitions:
    """Read and define every beacon. One that is broken does not affect the others.

    Beacons in `also` get their default options if they are not set up. `proxies` are trusted too.
    """
    beacons, result = read(folder, changes, state)
    if beacons.pop("enabled", True) is False:
        beacons.clear()
    for name in also:
        if name not in beacons or beacons[name] == {"enabled": False}:
            beacons.put(name, {}, NOT_SET_UP)
    services = ServiceOptions(folder, changes, state, beacons, proxies)
    result.parsers.extend(services.parsers.files)
    result.ignored.extend(services.parsers.errors)
    result.ignored.extend(misnamed_files(services.parsers.folders, _PARSER_KEYS))
    for name, node in beacons.items():
        at = beacons.places[name]
        try:
            with within(f"beacon {name[:80]}", at):
                options = services.complete(name, node, at)
            is_covered = options is None and node is not None
            if not is_covered and (definition := define_or_refuse(name, options, at)):
                result.good[name] = definition
        except Invalid as error:
            result.broken[name] = error
    return result
