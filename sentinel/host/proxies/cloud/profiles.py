"""Reads cloud profiles and maps, which are written as for salt-cloud."""

import re
from pathlib import Path
from typing import Any

from sentinel.core.config.schema import build, lower_keys
from sentinel.core.config.yamlfile import Map, files_in, read_mapping
from sentinel.host.proxies.cloud.provider import Profile
from sentinel.model.errors import Invalid, Place, brief, suggest, within
from sentinel.model.names import parse_name
from sentinel.model.nested_data import merge

MAX_IN_MAP = 200
#: The master sets these for each new minion, so a profile may not.
_OWN_SETTINGS = ("id", "master_finger", "enrol_token")


def _build_profile(node: Any) -> Profile:
    profile = build(Profile, node)
    if bool(profile.package) != bool(re.fullmatch("[0-9a-fA-F]{64}", profile.sha256 or "")):
        raise Invalid("give both package, a URL, and its sha256, or neither")
    for key in set(_OWN_SETTINGS) & set(map(str.lower, profile.minion)):
        raise Invalid(f"minion: {key} is set by the master")
    return profile


def _overlay(base: Map, changes: Any) -> Map:
    if not isinstance(changes := Map(base.at) if changes is None else changes, Map):
        raise Invalid(f"expected `key: value` lines, got {brief(changes)}")
    result = Map(changes.at)
    result.absorb(base)
    for key, value in (settings := lower_keys(changes)).items():
        is_merged = isinstance(value, dict) and isinstance(base.get(key), dict)
        result.put(key, merge(base[key], value) if is_merged else value, settings.places[key])
    return result


class Profiles:
    """The profiles in a configuration folder."""

    def __init__(self, folder: Path) -> None:
        main = [file] if (file := folder / "cloud.profiles").exists() else []
        self._definitions = Map(Place(str(file)))
        for path in main + files_in(folder / "cloud.profiles.d", ".conf"):
            for name, node in (entries := read_mapping(path)).items():
                if name in self._definitions:
                    raise Invalid(f"the profile {name} is given twice", at=entries.places[name])
                self._definitions.put(name, node, entries.places[name])

    def names(self) -> list[str]:
        return list(self._definitions)

    def _resolve(self, name: str, seen: tuple[str, ...] = ()) -> Map:
        if name not in self._definitions:
            hint = suggest(name, self._definitions) or "write it in cloud.profiles.d/NAME.conf"
            raise Invalid(f"there is no profile {brief(name)}", hint=hint)
        if name in seen:
            raise Invalid("it extends itself")
        settings = _overlay(Map(self._definitions.places[name]), self._definitions[name])
        parent = settings.pop("extends", None)
        return _overlay(self._resolve(str(parent), (*seen, name)), settings) if parent else settings

    def get(self, name: str, changes: Any = None) -> Profile:
        try:
            base = self._resolve(name)
            return _build_profile(_overlay(base, changes) if base and changes else base)
        except Invalid as error:
            label = f"profile {name[:80]}" if name in self._definitions else ""
            raise error.within(label, self._definitions.places.get(name)) from None

    def of_map(self, path: Path) -> dict[str, tuple[str, Profile]]:
        """Return each machine's profile name, and that profile with the map's changes."""
        wanted: dict[str, tuple[str, Profile]] = {}
        for profile, entries in (written := read_mapping(path)).items():
            with within(at=written.places[profile]):
                for entry in entries if isinstance(entries, list) else [entries]:
                    machines = entry if isinstance(entry, dict) else {entry: None}
                    for name, changes in machines.items():
                        if (name := parse_name(name)) in wanted:
                            raise Invalid(f"{name} is named twice")
                        wanted[name] = (profile, self.get(profile, changes))
                if len(wanted) > MAX_IN_MAP:
                    raise Invalid(f"a map may name {MAX_IN_MAP} machines at most")
        return wanted
