"""Finds settings and files that a user expects to have an effect, but that Sentinel ignores."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sentinel.core.config.loader import settings_files
from sentinel.core.config.settings import Role
from sentinel.core.config.yamlfile import read_mapping, read_text
from sentinel.model.errors import Invalid, Place

#: A copy that an editor, a package manager or a person has left, such as ssh.yaml.bak.
_BACKUP_COPY = re.compile(
    r"^[.#]|~$|\.(ya?ml|conf)[._-](?!txt$)|\.(bak|old|orig|off|disabled|example|md|rst)$", re.I
)
_SOURCES_OF_EVENTS = "write a beacon, or send events to a hook (docs/integrate/api.md)"
_INCLUDE = "move what it names into a .conf file in {role}.d"
#: Salt settings that would watch, react or deliver. Most others only tune Salt.
_IGNORED_SETTING_HINTS: dict[Role, dict[str, str]] = {
    "master": {
        "beacons": "beacons run on minions: move it to a minion's beacons.d, or to pillar",
        "engines": _SOURCES_OF_EVENTS,
        "event_return": "set up a forwarder (docs/integrate/siem-forwarders.md)",
        "ext_pillar": "use pillar files, and secret.get for secrets",
        "include": _INCLUDE,
    },
    "minion": {
        "reactor": "rules are the master's: move it there, and see `runs_on: minion`",
        "engines": _SOURCES_OF_EVENTS,
        "include": _INCLUDE,
    },
}


def misnamed_files(folders: Iterable[Path], content: re.Pattern[str]) -> Iterator[Invalid]:
    """Report the drop-in files that match `content`, but are skipped because of their names."""
    for path in sorted(path for folder in folders for path in folder.glob("*")):
        if path.suffix.lower() in (".yaml", ".yml", ".conf") or _BACKUP_COPY.search(path.name):
            continue
        try:
            text = read_text(path)
        except Invalid:
            continue  # A folder, or not text.
        if content.search(text):
            hint = "end its name in .yaml, or in .disabled if it is not to be read"
            yield Invalid("is not read, because of its name", hint=hint, at=Place(str(path)))


def lost_folder(path: Path) -> Invalid | None:
    """An error if `path` vanished with all of reactor.d or beacons.d, or with a link's target.

    That is how a failed deployment or a missing mount looks. Deleting one file, or one folder below
    these, is an ordinary edit.
    """
    folder = next((each for each in reversed(path.parents) if not os.path.isdir(each)), None)
    if folder and os.path.islink(folder):
        what, hint = "leads to no folder", "restore its target, or delete the link"
    elif folder and folder.name in ("reactor.d", "beacons.d"):
        what, hint = "is missing", "restore it; if it is meant to be gone, make an empty folder"
    else:
        return None
    message = f"{what}; the last good versions of its files are still used"
    return Invalid(message, hint=hint, at=Place(str(folder)))


def ignored_settings(folder: Path, role: Role) -> Iterator[Invalid]:
    for path in settings_files(folder, role):
        try:
            node = read_mapping(path)
        except Invalid:
            continue  # Whatever loads the settings reports that.
        for key, value in node.items():
            if value and (hint := _IGNORED_SETTING_HINTS[role].get(key.lower())):
                message = f"the setting {key} has no effect on a {role}"
                yield Invalid(message, hint=hint.format(role=role), at=node.places[key])
