"""Turns the kernel's events, which miss no process, into facts. It keeps a table of processes.

The kernel reports a setuid program as a change of user followed by an exec. A daemon that takes
back its own root and then runs a program looks the same, except for when the exec began.
"""

import os
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from sentinel.beacons.library._processes import connector, procfs
from sentinel.beacons.library._processes.connector import Connector, KernelEvent
from sentinel.beacons.library._processes.exec_records import ExecRecords
from sentinel.beacons.library._processes.facts import Fact, Process, RootGain, Start, Uids
from sentinel.host.pidfd import all_pids
from sentinel.model.errors import explain
from sentinel.model.values import Data

#: How long the event that explains another may take to follow it.
_FOLLOW_UP_NS = 1_000_000_000
_NOTICE_INTERVAL_NS = 10_000_000_000
_SETTLING_NS = 3_000_000_000


class _Change(NamedTuple):
    """A change to root that an exec may yet explain."""

    process: Process
    time: int
    uid_before: int
    after: Uids
    #: Whether the process could do it by itself.
    entitled: bool


class Tracker:
    """The table of processes, kept up to date from the kernel's events."""

    def __init__(self, records: ExecRecords | None, root: int | None) -> None:
        self._records = records
        self._root = root
        self._table: dict[int, Process] = {}
        self._changes: dict[int, _Change] = {}
        self._exits: deque[tuple[int, Process]] = deque()
        #: Events were dropped, so the table may be wrong about who has a right to root.
        self.is_stale = False
        self.read_all()

    def read_all(self) -> None:
        if self._records:
            self._records.collect()
            self._records.forget_before(time.monotonic_ns() - _FOLLOW_UP_NS)
        self._table, parents = {}, {}
        for pid in all_pids():
            if status := procfs.status(pid):
                running = procfs.executable(pid)
                self._table[pid] = process = Process(pid, image=running[0] if running else None)
                procfs.apply_status(process, status, time.monotonic_ns())
                parents[pid] = status.parent
        procfs.link_parents(self._table, parents, self._root)
        self.is_stale = False

    def _get_or_add(self, pid: int, now: int) -> Process:
        if pid not in self._table:
            self._table[pid] = Process(pid, watched=self._root is None)
            # Its exit may have gone by.
            self._exits.append((now, self._table[pid]))
        return self._table[pid]

    def feed(self, event: KernelEvent) -> Iterator[Fact]:
        if event.kind == connector.FORK:
            yield from self._fork(event)
        elif event.kind == connector.UID:
            yield from self._change_user(self._get_or_add(event.pid, event.time), event)
        elif event.kind == connector.EXEC:
            yield from self._exec(self._get_or_add(event.pid, event.time), event.time)
        elif event.kind == connector.EXIT and (process := self._table.get(event.pid)):
            if event.thread != event.pid:
                process.changed.pop(event.thread, None)
            else:
                process.exited = True
                self._exits.append((event.time, process))

    def _fork(self, event: KernelEvent) -> Iterator[Fact]:
        thread, pid = event.first, event.second
        if thread != pid:
            process = self._get_or_add(pid, event.time)
            process.threaded = True
            if pid in process.changed:
                process.changed[thread] = process.changed[pid]
            return
        # An earlier process may have had this pid.
        yield from self._report_unexplained(pid)
        if self._records:
            self._records.take(pid, event.time)
        if (known := self._table.get(pid)) and known.read_at > event.time:
            return
        parent = self._get_or_add(event.pid, event.time)
        uids = None if event.time < parent.read_at else parent.uids_of(event.thread)
        may_be_root = parent.may_be_root or uids is None
        self._table[pid] = Process(
            pid, parent, parent.image, uids, may_be_root=may_be_root, watched=parent.watched
        )

    def _change_user(self, process: Process, event: KernelEvent) -> Iterator[Fact]:
        yield from self._report_unexplained(process.pid)
        stale = event.time < process.read_at or self.is_stale
        before = None if stale else process.uids_of(event.thread)
        process.changed[event.thread] = after = Uids(event.first, event.second)
        if not after.root:
            self._check_root_dropped(process)
            return
        entitled, process.may_be_root = process.may_be_root or stale, True
        uid_before = before.effective if before and not before.root else after.real
        change = _Change(process, event.time, uid_before, after, entitled)
        # An exec leaves the real user as it was.
        if after.real and after != before and event.thread == process.pid:
            self._changes[process.pid] = change
        elif not entitled:
            yield RootGain(process, event.time, "call", process.image, uid_before, after)

    def _check_root_dropped(self, process: Process) -> None:
        """Check in /proc whether root was dropped for good. Events leave out the saved user id."""
        if not process.may_be_root or process.threaded:
            return
        status = procfs.status(process.pid)
        if status and status.threads == 1 and not status.may_be_root:
            process.may_be_root, process.read_at = False, time.monotonic_ns()

    def _exec(self, process: Process, now: int) -> Iterator[Fact]:
        change = self._changes.pop(process.pid, None)
        record = self._records.take(process.pid, now) if self._records else None
        previous, setuid = process.image, None
        if record and record.image:
            process.image = record.image
        else:
            process.image, setuid = procfs.executable(process.pid) or (None, None)
        self._update_ids_after_exec(process)
        if change:
            gain = RootGain(process, now, "setuid", process.image, change.uid_before, change.after)
            if record and record.began > change.time:
                if not change.entitled:
                    yield gain._replace(how="call", image=previous)
            elif setuid or (record and record.image):
                yield gain
            elif record or setuid is None or not change.entitled:
                # It is gone, or /proc shows what it went on to run.
                yield gain._replace(how="setuid" if record else "unknown", image=None)
        yield Start(process, now)

    def _update_ids_after_exec(self, process: Process) -> None:
        """An exec ends the other threads, and the saved user id with them."""
        # It is not said which thread ran the program, and they may have been different users.
        unsure = process.threaded and process.may_be_root and process.changed
        process.uids = None if unsure else process.uids_of(process.pid)
        process.may_be_root = process.uids is None or process.uids.root
        process.threaded = process.exited = False
        process.changed.clear()
        if process.uids is None and (status := procfs.status(process.pid)):
            procfs.apply_status(process, status, time.monotonic_ns())

    def _report_unexplained(self, pid: int) -> Iterator[Fact]:
        """Report a change to root that no exec has explained."""
        if not (change := self._changes.pop(pid, None)) or change.entitled:
            return
        process = change.process
        if self._records and self._records.begun(pid, change.time):
            return  # It was killed before the program began.
        gain = RootGain(
            process, change.time, "call", process.image, change.uid_before, change.after
        )
        yield gain if self._records else gain._replace(how="unknown", image=None)

    def advance(self, now: int) -> Iterator[Fact]:
        """Handle timeouts, given that all events up to `now` have been fed."""
        for pid, change in list(self._changes.items()):
            if now - change.time > _FOLLOW_UP_NS and not self._may_be_loading(change):
                yield from self._report_unexplained(pid)
        while self._exits and now - self._exits[0][0] > _FOLLOW_UP_NS:
            self._forget(self._exits.popleft()[1], now)

    def _may_be_loading(self, change: _Change) -> bool:
        if (pid := change.process.pid) not in self._table:
            return False
        if self._records:
            return self._records.begun(pid, change.time)
        running = procfs.executable(pid)
        return bool(running and running[1])

    def _forget(self, process: Process, now: int) -> None:
        if self._table.get(process.pid) is not process:
            return
        if os.path.exists(f"/proc/{process.pid}"):
            # A zombie, or its other threads go on.
            self._exits.append((now, process))
            return
        del self._table[process.pid]
        if self._records:
            self._records.take(process.pid, now)
        # A program that forks and exits for ever must not leave an endless line of ancestors.
        if process.parent and process.parent.exited:
            process.parent = process.parent.parent


class KernelFeed:
    """Passes the kernel's events and exec records to the tracker, and counts lost events."""

    via = "kernel"

    def __init__(self, inherited_socket: int | None, root: int | None) -> None:
        self._connector = Connector(inherited_socket)
        self.description = "the kernel's process events"
        self.problem: str | None = None
        self.losses: list[Data] = []
        self.descriptors = [self._connector.fileno()]
        self._dropped = self._notice_due = self._last_event_at = 0
        self._records: ExecRecords | None = None
        try:
            self._records = ExecRecords()
            self.descriptors += self._records.descriptors
        except OSError as error:
            self.problem = (
                f"the kernel's perf records cannot be read ({explain(error)}), so the executable "
                "of a short-lived process is unknown; run as root, and allow perf_event_open"
            )
        self._tracker = Tracker(self._records, root)

    def longest_wait(self) -> float:
        """Wake up often only just after an event: the tracker's timeouts all end within seconds."""
        return 2.0 if time.monotonic_ns() - self._last_event_at < _SETTLING_NS else 60.0

    def read(self) -> Iterator[Fact]:
        read_at = time.monotonic_ns()
        events, drained = self._connector.receive()
        if events:
            self._last_event_at = time.monotonic_ns()
        if dropped := self._connector.take_dropped():
            self._tracker.is_stale = True
            self._dropped += dropped
        # A record is written before its event, so none of these events' records is still to come.
        if self._records:
            self._records.collect()
        for event in events:
            yield from self._tracker.feed(event)
        yield from self._tracker.advance(events[-1].time if events and not drained else read_at)
        # In a lasting flood the queue is never empty, so losses are also reported at intervals.
        if self._dropped and (drained or read_at > self._notice_due):
            reason = "the kernel's queue of process events overflowed"
            self.losses.append({"events": self._dropped, "reason": reason})
            self._dropped, self._notice_due = 0, read_at + _NOTICE_INTERVAL_NS
        if self._tracker.is_stale and drained:
            self._tracker.read_all()

    def close(self) -> None:
        self._connector.close()
        if self._records:
            self._records.close()
