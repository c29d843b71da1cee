"""What the central master must hear besides the log: the region's minions, and their grains."""

import threading
import time
from collections import deque
from collections.abc import Container, Iterable

import msgspec

from sentinel.control.jobs.fleet import Fleet, stored_grains
from sentinel.master.syndic.feed import BATCH_BYTES
from sentinel.master.syndic.records import Passed, PassedGrains, Roster

INTERVAL = 0.25
_RECORDS = 500


class FleetReport:
    """Queues changes to the list of minions. Each connection starts afresh, so none is stored."""

    def __init__(self, fleet: Fleet, connected: Container[str]) -> None:
        self._fleet = fleet
        self._connected = connected
        self._lock = threading.Lock()
        self._changed: set[str] | None = set()
        self.begin()

    def begin(self) -> None:
        self._reported: dict[str, bool] | None = None
        self._checked = 0.0
        #: A name stands for that minion's grains, which are read when their turn comes.
        self._waiting: deque[Passed | str] = deque()

    def on_new_grains(self, minions: Iterable[str] | None) -> None:
        with self._lock:
            if minions is None:
                self._changed = None
            elif self._changed is not None:
                self._changed.update(minions)

    def add(self, records: Iterable[Passed]) -> None:
        self._waiting.extend(records)

    def is_complete(self) -> bool:
        """Whether every minion, and all else that waited, has been put in a batch."""
        reported = self._reported
        return (
            reported is not None
            and not self._waiting
            and reported.keys() >= set(self._fleet.accepted())
        )

    def _queue_changes(self) -> None:
        self._checked, before = time.monotonic(), self._reported or {}
        current = {minion: minion in self._connected for minion in self._fleet.accepted()}
        with self._lock:
            changed, self._changed = self._changed, set()
        self._waiting.extend(
            m for m in current if m not in before or changed is None or m in changed
        )
        if current != self._reported:
            self._waiting.append(Roster(current))
        self._reported = current

    def next_records(self) -> list[bytes]:
        if not self._waiting and time.monotonic() - self._checked >= INTERVAL:
            self._queue_changes()
        records: list[bytes] = []
        room = BATCH_BYTES
        while self._waiting and len(records) < _RECORDS:
            if isinstance(record := self._waiting[0], str):
                record = PassedGrains(record, stored_grains(self._fleet.db, record))
            body = msgspec.msgpack.encode(record)
            if (room := room - len(body)) < 0 and records:
                break
            records.append(body)
            self._waiting.popleft()
        return records
