"""Reports facts about processes by comparing process lists. It misses short-lived processes."""

import os
import time
from collections.abc import Iterator

import psutil

from sentinel.beacons.library._processes import procfs
from sentinel.beacons.library._processes.facts import Fact, Process, RootGain, Start
from sentinel.model.values import Data

INTERVAL = 2.0
#: sudo and pkexec may exec their command. These variables are then the only sign of them.
_LAUNCHER_MARKS = (b"SUDO_UID=", b"PKEXEC_UID=")


class PollingFeed:
    """The fallback for when the kernel's events are not available."""

    via = "polling"

    def __init__(self, problem: str | None, root: int | None) -> None:
        self.description = f"the process list, every {INTERVAL:g}s"
        self.problem = problem
        self.losses: list[Data] = []
        self.descriptors: list[int] = []
        self._root = root
        self._table: dict[int, Process] = {}
        self._fingerprints: dict[int, object] = {}
        self._scan()

    def longest_wait(self) -> float:
        return INTERVAL

    def read(self) -> Iterator[Fact]:
        for process, earlier, setuid in self._scan():
            if gain := _root_gain(process, earlier, setuid):
                yield gain
            if process.image and not _runs_the_same(process, earlier or process.parent):
                yield Start(process, process.read_at)

    def _scan(self) -> list[tuple[Process, Process | None, bool]]:
        """Return each new or changed process, its earlier state, and whether its file is setuid."""
        last_table, last_fingerprints = self._table, self._fingerprints
        self._table, self._fingerprints, parents, changed = {}, {}, {}, []
        for pid in psutil.pids():
            # The folder's owner is the effective user, and a new process gets a new inode. That
            # is a tenth of the cost of reading its status.
            try:
                folder = os.stat(f"/proc/{pid}")
            except OSError:
                continue
            self._fingerprints[pid] = (folder.st_ino, folder.st_uid, procfs.link(pid, "exe"))
            if pid in last_table and self._fingerprints[pid] == last_fingerprints[pid]:
                self._table[pid] = last_table[pid]
            elif found := procfs.status(pid):
                image, setuid = procfs.executable(pid) or (None, False)
                self._table[pid] = process = Process(pid, image=image)
                procfs.apply_status(process, found, time.monotonic_ns())
                parents[pid] = found.parent
                earlier = last_table.get(pid)
                if earlier and procfs.start_ticks(pid, by=earlier.read_at) is None:
                    earlier = None  # The pid has been reused.
                changed.append((process, earlier, setuid))
        procfs.link_parents(self._table, parents, self._root)
        return changed

    def close(self) -> None:
        """Nothing is held open."""


def _runs_the_same(process: Process, other: Process | None) -> bool:
    """Whether both run the same file, as a forked child and its parent do."""
    return bool(other and process.image and other.image and other.image[:2] == process.image[:2])


def _root_gain(process: Process, earlier: Process | None, setuid: bool) -> RootGain | None:
    origin, after = earlier or process.parent, process.uids
    if not (after and after.root and origin and origin.uids):
        return None
    same_program = _runs_the_same(process, origin)
    gain = RootGain(process, process.read_at, "setuid", process.image, origin.uids.real, after)
    inherited = same_program and origin.may_be_root
    if setuid and not inherited and (caller := after.real or procfs.started_by(process.pid)):
        return gain._replace(uid_before=caller)
    if origin.may_be_root:
        return None
    if setuid:
        return gain
    if earlier and same_program:
        return gain._replace(how="call")
    environment = (procfs.read(process.pid, "environ") or b"").split(b"\0")
    if not process.image or any(entry.startswith(_LAUNCHER_MARKS) for entry in environment):
        return None
    return gain._replace(how="unknown", image=None)
