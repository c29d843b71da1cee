"""Falls back on a beacon's last good settings while its present ones are refused."""

import contextlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sentinel.beacons import from_pillar
from sentinel.beacons.definitions import Definition, Definitions, define_or_refuse
from sentinel.core.config.unused_settings import lost_folder
from sentinel.core.config.yamlfile import MAX_NESTING, read_text, with_place
from sentinel.core.store.last_good import LastGood
from sentinel.model.errors import Invalid, Place
from sentinel.model.values import normalise, to_bytes, to_json


class UsableBeacons(NamedTuple):
    #: The beacons to run, by name.
    definitions: dict[str, Definition]
    #: By name, why a beacon's present settings are not used.
    refusals: dict[str, Invalid]
    errors: list[Invalid]


class _Saved(msgspec.Struct):
    at: Place
    written: Any


def _emptied(path: str) -> Invalid:
    """The error for a file that had content and is now empty, as after a write to a full disk."""
    hint = "restore it; if it is meant to be empty, delete it or write a comment in it"
    return Invalid("is empty, so its last good version is used", hint=hint, at=Place(path))


class LastGoodBeacons:
    """Saves each beacon's working settings in a file, to use while newer ones are broken."""

    def __init__(self, file: Path) -> None:
        self._last_good = LastGood(file)

    def with_fallbacks(self, found: Definitions) -> UsableBeacons:
        saved = {
            name: msgspec.json.decode(text, type=_Saved)
            for name, text in self._last_good.texts.items()
        }
        bad_files = {normalise(each.at.file): each for each in found.unreadable if each.at}
        files = {each.at.file for each in saved.values() if each.at != from_pillar.AT}
        for file in files - bad_files.keys():
            path = Path(os.fsdecode(to_bytes(file)))
            with contextlib.suppress(Invalid):
                if error := lost_folder(path):
                    bad_files[file] = error
                elif not read_text(path).strip():
                    bad_files[file] = _emptied(file)
        definitions, refusals = dict(found.good), dict(found.broken)
        for name, last in saved.items():
            if last.at.file in bad_files:
                refusals[name] = bad_files[last.at.file]
            if name in refusals:
                with contextlib.suppress(Invalid):
                    if earlier := define_or_refuse(
                        name, with_place(last.written, last.at), last.at
                    ):
                        definitions[name] = earlier
        for name, definition in definitions.items():
            if error := bad_files.get(normalise(definition.at.file)):
                refusals[name] = error
        texts = {
            name: to_json(normalise({"at": list(each.at), "written": each.written}, -MAX_NESTING))
            for name, each in definitions.items()
        }
        errors = [*found.unreadable, *bad_files.values(), *found.broken.values(), *found.ignored]
        distinct = {str(error): error for error in errors}.values()
        return UsableBeacons(definitions, refusals, [*distinct, *self._last_good.keep(texts)])
