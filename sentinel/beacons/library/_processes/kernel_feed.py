"""Reports facts about processes from the kernel's events, which miss no process."""

import time
from collections.abc import Iterator

from sentinel.beacons.library._processes.connector import Connector
from sentinel.beacons.library._processes.exec_records import ExecRecords
from sentinel.beacons.library._processes.facts import Fact
from sentinel.beacons.library._processes.tracker import Tracker
from sentinel.model.errors import explain
from sentinel.model.values import Data

_NOTICE_INTERVAL_NS = 10_000_000_000
_SETTLING_NS = 3_000_000_000


class KernelFeed:
    """Passes the kernel's events and exec records to the tracker, and counts lost events."""

    via = "kernel"

    def __init__(self, inherited_socket: int | None, root: int | None) -> None:
        self._connector = Connector(inherited_socket)
        self.description = "the kernel's process events"
        self.problem: str | None = None
        self.losses: list[Data] = []
        self.descriptors = [self._connector.fileno()]
        self._dropped = self._notice_due = self._last_heard = 0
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
        return 2.0 if time.monotonic_ns() - self._last_heard < _SETTLING_NS else 60.0

    def read(self) -> Iterator[Fact]:
        asked = time.monotonic_ns()
        events, drained = self._connector.receive()
        if events:
            self._last_heard = time.monotonic_ns()
        if dropped := self._connector.take_dropped():
            self._tracker.is_stale = True
            self._dropped += dropped
        # A record is written before its event, so none of these events' records is still to come.
        if self._records:
            self._records.collect()
        for event in events:
            yield from self._tracker.feed(event)
        yield from self._tracker.advance(events[-1].time if events and not drained else asked)
        # In a lasting flood the queue is never empty, so losses are also reported at intervals.
        if self._dropped and (drained or asked > self._notice_due):
            reason = "the kernel's queue of process events overflowed"
            self.losses.append({"events": self._dropped, "reason": reason})
            self._dropped, self._notice_due = 0, asked + _NOTICE_INTERVAL_NS
        if self._tracker.is_stale and drained:
            self._tracker.read_all()

    def close(self) -> None:
        self._connector.close()
        if self._records:
            self._records.close()
