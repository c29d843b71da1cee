"""Changes beacons by rewriting one file in `beacons.d`, which the minion then reloads."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from sentinel.beacons import definitions
from sentinel.beacons.definitions import MANAGED_FILE, define_or_refuse
from sentinel.core.atomic_write import replace_file
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.schema import as_one_mapping
from sentinel.core.config.yamlfile import Map, read_mapping
from sentinel.core.files import locked
from sentinel.model.errors import Invalid, Place, SentinelError, brief, suggest
from sentinel.model.values import Data, normalise

_HEADER = "# Written by the beacons.* functions. It wins over every other file.\n"


class _Dumper(yaml.SafeDumper):
    """Quotes all text: Sentinel's reader and PyYAML's disagree about a few bare words."""

    def represent_scalar(
        self, tag: str, value: object, style: str | None = None
    ) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if tag.endswith(":str") else style)


def _read_beacons(folder: Path, state: Path) -> Map:
    written, found = definitions.read(folder, ChangeDetector(), state)
    for error in found.unreadable:
        raise error
    written.pop("enabled", None)
    return written


def listing(folder: Path, state: Path) -> Data:
    listed: Data = normalise(_read_beacons(folder, state))
    return listed


@contextmanager
def _editing(
    folder: Path, state: Path, name: str, *, exists: bool, test: bool
) -> Iterator[tuple[Data, Map]]:
    """Yield the managed file's beacons, for the caller to change, and all beacons as written."""
    path = folder / MANAGED_FILE
    with locked(folder):
        written = _read_beacons(folder, state)
        if exists and name not in written:
            hint = suggest(name, written)
            raise SentinelError(f"no beacon called {brief(name)} is set up", hint=hint)
        if not exists and name in written:
            raise SentinelError(f"{name} is set up already", hint="use beacons.modify")
        content = read_mapping(path) if path.exists() else {}
        managed = normalise(as_one_mapping(content.get("beacons")))
        yield managed, written
        if not test:
            text = yaml.dump({"beacons": managed}, Dumper=_Dumper, sort_keys=False)
            replace_file(path, (_HEADER + text).encode())


def _check_options(name: str, options: Data, at: Place) -> None:
    """Check the options, even if the beacon is switched off."""
    define_or_refuse(name, {**options, "enabled": True}, at)


def put(folder: Path, state: Path, name: str, node: object, *, exists: bool, test: bool) -> None:
    if name == "enabled":
        raise Invalid("a beacon cannot be called enabled")
    at = Place("beacon_data")
    _check_options(name, options := normalise(as_one_mapping(node, at)), at)
    with _editing(folder, state, name, exists=exists, test=test) as (managed, _):
        managed[name] = options


def switch(folder: Path, state: Path, name: str, enabled: bool, *, test: bool) -> None:
    with _editing(folder, state, name, exists=True, test=test) as (managed, written):
        if enabled:
            _check_options(name, as_one_mapping(written[name]), written.places[name])
        managed[name] = {**as_one_mapping(managed.get(name)), "enabled": enabled}


def delete(folder: Path, state: Path, name: str, *, test: bool) -> None:
    with _editing(folder, state, name, exists=True, test=test) as (managed, written):
        if (at := written.places[name]).file != str(folder / MANAGED_FILE):
            hint = "take it out there, or use beacons.disable_beacon"
            raise SentinelError(f"{name} is defined in {at}", hint=hint)
        del managed[name]
