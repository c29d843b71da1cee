"""Finds the unsafe settings and file permissions with which a daemon refuses to start."""

import os
import pwd
import shlex
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from sentinel.core.config.loader import settings_files
from sentinel.core.config.schema import lower_keys
from sentinel.core.config.settings import Paths, Role
from sentinel.core.config.yamlfile import files_in, read_mapping
from sentinel.model.errors import Invalid, Place

#: This file is in the configuration folder while a restore is under way.
RESTORING = ".restoring"

#: The account that the package's unit runs the master as.
MASTER_USER, MASTER_HOME = "sentinel", "/var/lib/sentinel/master-home"

_ENROL_HINT = "remove it, and accept keys with `sentinel key -a ID` or an enrolment token"
_UNSAFE = {
    "auto_accept": ("would let any host join", _ENROL_HINT),
    "open_mode": ("would turn authentication off", _ENROL_HINT),
    "autosign_file": ("would trust the name that a host gives itself", _ENROL_HINT),
    "autosign_grains_dir": ("would trust what a host says of itself", _ENROL_HINT),
    "autosign_grains": ("would trust what a host says of itself", _ENROL_HINT),
    "permissive_pki_access": ("would let other users read keys", "remove it"),
    "permissive_acl": ("would merge access lists into a wider one", "remove it"),
}
_OFF = ("false", "no", "off", "0")
_PUBLIC_SUFFIXES = (".pub", ".crt", "minion_id")


def _unsafe_settings(folder: Path, role: Role) -> Iterator[Invalid]:
    last_values: dict[str, tuple[object, Place]] = {}
    for path in settings_files(folder, role):
        node = lower_keys(read_mapping(path))
        last_values |= {key: (node[key], node.places[key]) for key in node if key in _UNSAFE}
    for key, (value, at) in last_values.items():
        if value and str(value).lower() not in _OFF:
            danger, fix = _UNSAFE[key]
            yield Invalid(f"{key} is refused: it {danger}", hint=fix, at=at)


def _unread_drop_ins(folder: Path) -> Iterator[Invalid]:
    """Refuse files that would be skipped: one may hold the setting that protects a network."""
    if os.path.lexists(folder) and not folder.is_dir():
        yield Invalid("is not a folder", hint="make it one, of .conf files", at=Place(str(folder)))
    for path in files_in(folder, ".yaml", ".yml"):
        hint = f"rename it to {path.stem}.conf, or move it away"
        yield Invalid("would not be read", hint=hint, at=Place(str(path)))


def _mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except OSError:
        return 0  # The code that reads the file reports why it cannot.


def _too_open(path: Path, what: str, change: str) -> Invalid:
    return Invalid(
        f"{what} (mode {stat.S_IMODE(_mode(path)):04o})",
        hint=f"chmod {change} {shlex.quote(str(path))}",
        at=Place(str(path)),
    )


def writable_by_all(paths: Iterable[Path]) -> Iterator[Invalid]:
    for path in paths:
        if _mode(path) & stat.S_IWOTH and (path.is_file() or path.is_dir()):
            yield _too_open(path, "any user can change it", "o-w")


def master_user() -> pwd.struct_passwd | None:
    """None if there is no such account, or if someone else has one of that name."""
    try:
        account = pwd.getpwnam(MASTER_USER)
    except KeyError:
        return None
    return account if account.pw_dir == MASTER_HOME else None


def trusted_users(role: Role) -> set[int]:
    """The user ids that a daemon on this host may run as."""
    account = master_user() if role == "master" else None
    return {0, os.geteuid(), account.pw_uid if account else 0}


def _exposed_keys(folder: Path, owners: set[int]) -> Iterator[Invalid]:
    for path in (folder, *sorted(folder.rglob("*"))):
        if not (stat.S_ISREG(mode := _mode(path)) or stat.S_ISDIR(mode)):
            continue
        if stat.S_ISREG(mode) and mode & 0o077 and not path.name.endswith(_PUBLIC_SUFFIXES):
            yield _too_open(path, "other users have access to this key", "600")
        elif mode & 0o022:
            yield _too_open(path, "other users can replace keys", "go-w")
        elif path.stat().st_uid not in owners:
            hint = f"run as that user, or: chown -R {os.geteuid()} {shlex.quote(str(folder))}"
            yield Invalid("belongs to another user", hint=hint, at=Place(str(path)))


def startup_errors(paths: Paths, role: Role) -> list[Invalid]:
    folder, drop_ins = paths.config, paths.config / f"{role}.d"
    errors = [
        *_unsafe_settings(folder, role),
        *_unread_drop_ins(drop_ins),
        *writable_by_all((folder, drop_ins, *settings_files(folder, role))),
        *_exposed_keys(paths.keys, trusted_users(role)),
    ]
    if (folder / RESTORING).exists():
        hint = "if none is running, delete the folders that this file lists, and restore again"
        errors.append(
            Invalid("a restore has not finished", hint=hint, at=Place(str(folder / RESTORING)))
        )
    return errors


def preflight(paths: Paths, role: Role) -> None:
    if errors := startup_errors(paths, role):
        raise Invalid("\n".join((f"the {role} will not start:", *map(str, errors))))
