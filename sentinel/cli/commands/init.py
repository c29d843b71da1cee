"""`init`: puts the shipped content into a configuration folder."""

import os
from pathlib import Path

import sentinel
from sentinel.beacons import definitions
from sentinel.bus.keys import master_fingerprint
from sentinel.cli.command import Command
from sentinel.cli.commands.service.ownership import share_configuration
from sentinel.core.atomic_write import write_once
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import load_master
from sentinel.core.config.yamlfile import parse_documents, read_text
from sentinel.core.files import private_dir
from sentinel.model.values import normalise
from sentinel.reactor.loader import RuleLoader

_PACKAGE = Path(sentinel.__file__).parent
#: Lists what has been offered, so that a file the operator deleted does not come back.
_OFFERED = ".shipped"


def _shipped() -> dict[str, Path]:
    # In a wheel the content is inside the package; in a checkout, beside it.
    root = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
    files = {role: _PACKAGE / "cli/templates" / role for role in ("master", "minion")}
    for folder in ("reactor.d", "beacons.d", "playbooks", "states", "pillar"):
        found = (path for path in sorted((root / folder).rglob("*")) if path.is_file())
        files |= {str(path.relative_to(root)): path for path in found}
    return files


def _names_in(text: str) -> set[str]:
    documents = parse_documents(text, "shipped")
    return {name for part in documents for name in part.get("beacons") or [part.get("name")]}


def install(folder: Path, *, minion_only: bool = False) -> list[str]:
    """Return the files written. It never replaces a user's file, rule or beacon."""
    private_dir(folder)
    record = folder / _OFFERED
    offered = read_text(record).split() if record.exists() else []
    wanted = ("minion", "beacons.d/") if minion_only else ""
    shipped = _shipped().items()
    if not (new := {n: path for n, path in shipped if n.startswith(wanted) and n not in offered}):
        return []
    beacons = definitions.load(folder, ChangeDetector())
    rules = [] if minion_only else RuleLoader(load_master(folder)).load().rules.rules
    taken = {*beacons.good, *beacons.broken, *(rule.name for rule in rules)}
    written = []
    for name, source in new.items():
        text, is_named = source.read_text(), name.startswith(("reactor.d/", "beacons.d/"))
        if not os.path.lexists(folder / name) and not (is_named and taken & _names_in(text)):
            write_once(folder / name, text.encode())
            written.append(name)
    record.write_text("".join(f"{name}\n" for name in (*offered, *new)))
    if not minion_only:
        share_configuration(load_master(folder))
    return written


def init(command: Command) -> int:
    command.flag("--minion", help="write only the minion's settings and its beacons")
    args, folder = command.parse(), command.folder
    written = [str(folder / name) for name in install(folder, minion_only=args.minion)]
    finger = None if args.minion else master_fingerprint(load_master(folder).paths.keys)
    lines = [f"wrote {path}" for path in written] or [f"{folder} is already set up"]
    if finger:
        lines.append(f"master_finger: {finger}")
    return command.show(normalise({"written": written, "master_finger": finger}), lines)
