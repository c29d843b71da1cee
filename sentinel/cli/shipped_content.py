"""Puts the shipped rules, beacons and playbooks into a configuration folder, and updates them.

A copy is updated only while it is as it was written, apart from its rules' modes, which are kept.
"""

import contextlib
import hashlib
import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

from sentinel.core.atomic_write import draft_of, move_into_place, replace_file, write_once
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import load_master
from sentinel.core.config.yamlfile import parse_documents, read_text
from sentinel.core.files import locked, private_dir
from sentinel.core.shipped import shipped_folder
from sentinel.model.errors import Invalid, SentinelError, explain

log = logging.getLogger(__name__)

_TEMPLATES = Path(__file__).with_name("templates")
#: Lists each file that has been offered, with its digest then. One that the operator has deleted
#: does not come back.
_RECORD = ".shipped"
_MINIONS_PART = ("minion", "beacons.d/")
#: The others are only examples, for the operator to fill in.
_UPDATED = ("reactor.d/", "beacons.d/", "playbooks/", "states/")
_MODE_LINE = re.compile(r"^mode:[^\n]*+\n?", re.MULTILINE)
_DOCUMENT_START = re.compile(r"(?=^---$)", re.MULTILINE)


class Changes(NamedTuple):
    written: list[str]
    updated: list[str]
    #: Copies that are out of date, and were left as they are. Each has this release's file.
    kept: dict[str, Path]


def _shipped() -> dict[str, Path]:
    files = {role: _TEMPLATES / role for role in ("master", "minion")}
    for folder in map(shipped_folder, ("reactor.d", "beacons.d", "playbooks", "states", "pillar")):
        found = (path for path in sorted(folder.rglob("*")) if path.is_file())
        files |= {str(path.relative_to(folder.parent)): path for path in found}
    return files


def digest_of(text: str) -> str:
    return hashlib.sha256(_MODE_LINE.sub("", text).strip().encode()).hexdigest()[:16]


def _read_digests(path: Path) -> dict[str, str]:
    rows = (line.split() for line in read_text(path).splitlines() if not line.startswith("#"))
    return {row[0]: "".join(row[1:2]) for row in rows if row}


def _offered(folder: Path) -> dict[str, str]:
    if not (record := folder / _RECORD).exists():
        return {}
    # Release 0.1.0 recorded no digests.
    released = _read_digests(_TEMPLATES / "digests-0.1.0")
    return {name: each or released.get(name, "") for name, each in _read_digests(record).items()}


def _names_in(name: str, text: str) -> set[str]:
    """The rules or beacons that a file defines."""
    documents = parse_documents(text, name) if name.startswith(("reactor.d/", "beacons.d/")) else ()
    return {each for part in documents for each in part.get("beacons") or [part.get("name")]}


def _taken_names(folder: Path, *, minion_only: bool) -> set[str]:
    from sentinel.beacons import definitions

    names = set(definitions.read(folder, ChangeDetector())[0])
    if minion_only:
        return names
    from sentinel.reactor.loader import RuleLoader

    return names | RuleLoader(load_master(folder)).load().rules.by_name.keys()


def _with_modes_of(old: str, new: str) -> str:
    modes = {each.get("name"): each.get("mode", "enforce") for each in parse_documents(old, "")}

    def with_mode(text: str) -> str:
        for document in parse_documents(text, ""):
            shipped = document.get("mode")
            if (mode := modes.get(document.get("name"), shipped)) != shipped:
                return _MODE_LINE.sub(f"mode: {mode}\n", text)
        return text

    return "".join(map(with_mode, _DOCUMENT_START.split(new)))


def _unedited_text(path: Path, *digests: str) -> str | None:
    """None if the file has been edited, or is a link, as to a repository of the operator's."""
    with contextlib.suppress(Invalid):
        if not path.is_symlink() and digest_of(text := read_text(path)) in digests:
            if path.parent.name == "reactor.d":
                parse_documents(text, str(path))  # Its `mode` lines may be anything.
            return text
    return None


def _overwrite(path: Path, text: str) -> None:
    status = path.stat()
    with draft_of(path) as draft:
        draft.write_text(text)
        os.chown(draft, status.st_uid, status.st_gid)
        draft.chmod(status.st_mode & 0o777)
        move_into_place(draft, path)


def _outdated(
    folder: Path, texts: dict[str, str], offered: dict[str, str]
) -> dict[str, str | None]:
    """The copies that are older than `texts`. Each has its text, or None if it must be kept."""
    copies = {
        name: _unedited_text(folder / name, offered[name], digest_of(text))
        for name, text in texts.items()
        if name.startswith(_UPDATED) and os.path.lexists(folder / name)
        if offered.get(name) not in (None, digest_of(text))
    }
    # A new rule or playbook may need more of a playbook or a state than the edited one gives.
    kept = [name for name, text in copies.items() if text is None]
    for called in kept:
        if called.startswith(("playbooks/", "states/")):
            word = re.compile(rf"\b{re.escape(Path(called).stem)}\b")
            callers = [name for name in texts if name not in kept and word.search(texts[name])]
            kept += [name for name in callers if name.startswith(("reactor.d/", "playbooks/"))]
    return {name: None if name in kept else text for name, text in copies.items()}


def install(folder: Path, *, minion_only: bool = False) -> Changes:
    """Write the files that are new, and update the others. A user's edits are never lost."""
    wanted = _MINIONS_PART if minion_only else ""
    shipped = {name: path for name, path in _shipped().items() if name.startswith(wanted)}
    texts, changes = {name: path.read_text() for name, path in shipped.items()}, Changes([], [], {})
    with locked(private_dir(folder)):
        offered = _offered(folder)
        before, outdated = dict(offered), _outdated(folder, texts, offered)
        new = [name for name in texts if name not in offered]
        has_work = new or any(outdated.values())
        taken = _taken_names(folder, minion_only=minion_only) if has_work else set()
        # Playbooks and states come first, so that a running master never lacks one.
        for name in sorted([*new, *outdated], key=lambda each: each.startswith("reactor.d/")):
            text, old = texts[name], outdated.get(name)
            is_clash = taken & (_names_in(name, text) - _names_in(name, old or ""))
            if name in outdated and (old is None or is_clash):
                changes.kept[name] = shipped[name]
                continue
            if old is not None:
                _overwrite(
                    folder / name, _with_modes_of(old, text) if "reactor.d" in name else text
                )
                changes.updated.append(name)
            elif not (os.path.lexists(folder / name) or is_clash):
                write_once(folder / name, text.encode())
                changes.written.append(name)
            offered[name] = digest_of(text)
        if offered != before:
            lines = (f"{name} {digest}\n" for name, digest in offered.items())
            replace_file(folder / _RECORD, "".join(lines).encode())
    return changes


def kept_copies(folder: Path) -> dict[str, Path]:
    """The edited copies of which this release has a newer version."""
    shipped = _shipped()
    texts = {name: path.read_text() for name, path in shipped.items()}
    outdated = _outdated(folder, texts, _offered(folder))
    return {name: shipped[name] for name, text in outdated.items() if text is None}


def describe_kept(folder: Path, name: str, source: Path) -> str:
    text = f"{folder / name} was not updated, to keep your edits; this release's is {source}"
    return text + "; an override can hold your edits instead" * name.startswith("reactor.d/")


def update_at_start(folder: Path, *, minion_only: bool = False) -> None:
    """Update a folder that `init` has set up. A daemon starts also if that fails."""
    if not (os.path.exists(folder / _RECORD) and os.access(folder, os.W_OK)):
        return
    try:
        changes = install(folder, minion_only=minion_only or "master" not in _offered(folder))
    except (SentinelError, OSError) as error:
        log.warning("the built-in files in %s were not updated: %s", folder, explain(error))
        return
    for name in (*changes.written, *changes.updated):
        log.info("%s is from this release now", folder / name)
