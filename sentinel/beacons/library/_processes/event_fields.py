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
    """`uid` stands in for the user where no login led to the process."""
    import psutil

    ticks = procfs.start_ticks(process.pid, by=when)
    # A child inherits its login and its container, so a parent can speak for one that is gone.
    living = [process] if ticks is not None else []
    witnesses = [*living, *(other for other in process.ancestors() if not other.exited)]
    cmdline = _cmdline(process) if living else None
    login = _first(witnesses, "loginuid")
    return {
        "pid": process.pid,
        "started": None if ticks is None else ticks / procfs.TICKS_PER_SECOND + psutil.boot_time(),
        "exe": image.path if image else None,
        "exe_known": image is not None,
        "cmdline": cmdline,
        "user": _name(int(login) if login and login != _NO_LOGIN else uid),
        "container": container_in(_first(witnesses, "cgroup") or b""),
        "ancestors": [outline(ancestor) for ancestor in process.ancestors()],
    }


def sigma_fields(process: Process, when: int) -> Data:
    """What Sigma's rules ask about besides."""

    def is_there(other: Process) -> bool:
        return procfs.start_ticks(other.pid, by=when) is not None

    cwd, parent = procfs.link(process.pid, "cwd"), process.parent
    return {
        "as_user": _name(effective_uid(process)),
        "cwd": cwd if cwd and is_there(process) else None,
        "parent_cmdline": _cmdline(parent) if parent and is_there(parent) else None,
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


def _first(witnesses: list[Process], name: str) -> bytes | None:
    return next(filter(None, (procfs.read(witness.pid, name) for witness in witnesses)), None)


def _name(uid: int | None) -> str | None:
    try:
        return None if uid is None else pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
