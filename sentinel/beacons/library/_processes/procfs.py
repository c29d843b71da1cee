"""Reads one process from /proc. It may be gone at any moment, so each answer may be None."""

import os
import re
import stat
import struct
import time
from typing import NamedTuple

from sentinel.beacons.library._processes.facts import Image, Process, Uids

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_CAP_SETUID = 1 << 7
_AT_UID = 11
_STATUS = re.compile(
    rb"\nPPid:\s+(\d+).*?\nUid:\s+(\d+)\s+(\d+)\s+(\d+).*?\nThreads:\s+(\d+).*?\nCapPrm:\s+(\w+)",
    re.DOTALL,
)


class Status(NamedTuple):
    parent: int
    uids: Uids
    saved_uid: int
    threads: int
    #: The permitted capabilities; 0 if they only count inside a user namespace.
    capabilities: int

    @property
    def may_be_root(self) -> bool:
        return self.uids.root or self.saved_uid == 0 or bool(self.capabilities & _CAP_SETUID)


def read(pid: int, name: str, limit: int = 1 << 16) -> bytes | None:
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(fd, limit)
        finally:
            os.close(fd)
    except OSError:
        return None


def link(pid: int, name: str) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return None


def status(pid: int) -> Status | None:
    if not (found := _STATUS.search(read(pid, "status") or b"")):
        return None
    parent, real, effective, saved, threads = map(int, found.groups()[:5])
    capabilities = int(found[6], 16)
    # Anyone may make a user namespace, and has every capability in it.
    if capabilities and effective and link(pid, "ns/user") != link(os.getpid(), "ns/user"):
        capabilities = 0
    return Status(parent, Uids(real, effective), saved, threads, capabilities)


def start_ticks(pid: int, *, by: int) -> int | None:
    """The start time in ticks since boot. None if it is after `by`, as the pid was then reused."""
    if not (text := read(pid, "stat")):
        return None
    ticks = int(text.rpartition(b")")[2].split()[19])
    time_asleep = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns()
    return ticks if (ticks - 1) / TICKS_PER_SECOND <= (by + time_asleep) / 1e9 else None


def executable(pid: int) -> tuple[Image, bool] | None:
    """The file that the process runs now, and whether that is setuid root."""
    try:
        file, path = os.stat(f"/proc/{pid}/exe"), os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return None
    return Image.named(path, file.st_ino), bool(file.st_mode & stat.S_ISUID and not file.st_uid)


def started_by(pid: int) -> int | None:
    """The real user when its program began, which the kernel leaves in the auxiliary vector."""
    vector = read(pid, "auxv") or b""
    pairs = struct.iter_unpack("LL", vector[: len(vector) - len(vector) % struct.calcsize("LL")])
    return next((int(value) for key, value in pairs if key == _AT_UID), None)


def apply_status(process: Process, found: Status, now: int) -> None:
    process.uids, process.read_at, process.threaded = found.uids, now, found.threads > 1
    process.may_be_root = found.may_be_root
    process.changed.clear()


def link_parents(processes: dict[int, Process], parents: dict[int, int], root: int | None) -> None:
    """Set the parent of each pid in `parents`. With a `root`, only its descendants are watched."""
    for pid, parent in parents.items():
        processes[pid].parent = processes.get(parent)
    for pid in parents if root else ():
        process = processes[pid]
        process.watched = any(other.pid == root for other in (process, *process.ancestors()))
