"""The fields that every event about a process has."""

import os
import pwd
import re
import shlex

from sentinel.beacons.library._processes import procfs
from sentinel.beacons.library._processes.facts import Image, Process
from sentinel.model.values import Data

PROCESS_FIELDS = "pid started exe exe_known cmdline user container ancestors via"
_MAX_CMDLINE_BYTES = 4096
_NO_LOGIN = b"4294967295"
_CONTAINER = re.compile(
    rb"[/-]([0-9a-f]{64})(?:\.scope)?(?:/|$)|/lxc(?:\.payload\.|/)([^/\n]+)"
    rb"|/machine\.slice/(?:machine-|systemd-nspawn@)([^/\n]+)\.(?:scope|service)",
    re.MULTILINE,
)


def describe(process: Process, image: Image | None, when: int, uid: int | None) -> Data:
    """The fields in `PROCESS_FIELDS`, except `via`. `uid` is the user if there was no login."""
    import psutil

    ticks = procfs.start_ticks(process.pid, by=when)
    # A child inherits its login and container, so if it is gone, they are read from a parent.
    living = [process] if ticks is not None else []
    family = [*living, *(other for other in process.ancestors() if not other.exited)]
    cmdline = _cmdline(process) if living else None
    login = _read_from_first(family, "loginuid")
    return {
        "pid": process.pid,
        "started": None if ticks is None else ticks / procfs.TICKS_PER_SECOND + psutil.boot_time(),
        "exe": image.path if image else None,
        "exe_known": image is not None,
        "cmdline": cmdline,
        "user": _user_name(int(login) if login and login != _NO_LOGIN else uid),
        "container": container_in(_read_from_first(family, "cgroup") or b""),
        "ancestors": [outline(ancestor) for ancestor in process.ancestors()],
    }


def sigma_fields(process: Process, when: int) -> Data:
    """The further fields that Sigma rules ask about."""

    def is_alive(other: Process) -> bool:
        return procfs.start_ticks(other.pid, by=when) is not None

    cwd, parent = procfs.link(process.pid, "cwd"), process.parent
    return {
        "as_user": _user_name(effective_uid(process)),
        "cwd": cwd if cwd and is_alive(process) else None,
        "parent_cmdline": _cmdline(parent) if parent and is_alive(parent) else None,
    }


def _cmdline(process: Process) -> str | None:
    words = procfs.read(process.pid, "cmdline", _MAX_CMDLINE_BYTES)
    return shlex.join(os.fsdecode(words).rstrip("\0").split("\0")) if words else None


def outline(process: Process) -> Data:
    path = process.image.path if process.image else None
    return {"pid": process.pid, "exe": path, "uid": effective_uid(process)}


def effective_uid(process: Process) -> int | None:
    uids = process.uids_of(process.pid)
    return uids.effective if uids else None


def container_in(cgroups: bytes) -> str | None:
    found = _CONTAINER.search(cgroups)
    return os.fsdecode(found[1] or found[2] or found[3]) if found else None


def _read_from_first(family: list[Process], name: str) -> bytes | None:
    return next(filter(None, (procfs.read(process.pid, name) for process in family)), None)


def _user_name(uid: int | None) -> str | None:
    try:
        return None if uid is None else pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
