"""Lets events into the log no faster than the reactor judges them, quiet minions first.

The reactor reads in order, so all that it is behind by would delay everyone's next reaction. A
backlog is better left in the spools of those who make it.
"""

import heapq
import time

from sentinel.core.store.connection import Reader, scalar

CURSOR = "reactor"

#: Batches wait while the reactor is behind by this many bytes of the log.
_MAX_BACKLOG = 256 << 10
#: Small batches are admitted up to a larger backlog, since they add little to anyone's wait.
_SMALL_BATCH, _MAX_BACKLOG_FOR_SMALL = 8 << 10, 3 * _MAX_BACKLOG
#: Intake goes on after this long, so that a stuck or absent reactor cannot stop it for good.
_STALL_TIMEOUT = 1.0
_BEHIND = (
    "SELECT value - position FROM counters, cursors "
    "WHERE counters.name = 'log head' AND cursors.name = ?"
)


class Backpressure:
    """A fair queue: whoever would have sent the least, with this batch, goes next."""

    def __init__(self, db: Reader) -> None:
        self._db = db
        self._queue: list[tuple[int, int, str]] = []
        self._weights: dict[str, int] = {}
        #: Virtual time in bytes, for each minion and for the queue. Idle minions save up nothing.
        self._sent: dict[str, int] = {}
        self._virtual_time = 0
        #: The backlog as last read, plus all admitted since, so that it is seldom queried.
        self._backlog = _MAX_BACKLOG_FOR_SMALL
        self._last_progress = time.monotonic()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def enqueue(self, minion: str, weight: int) -> None:
        """Queue a minion's batch. A minion has only one place, however often it connects."""
        if not self._queue:
            self._last_progress = time.monotonic()
        if minion not in self._weights:
            start = max(self._virtual_time, self._sent.get(minion, 0))
            self._sent[minion] = start + weight
            heapq.heappush(self._queue, (start + weight, start, minion))
        self._weights[minion] = weight

    def admit(self) -> list[str]:
        """The minions whose batches may be stored now."""
        if self._queue and self._backlog >= _MAX_BACKLOG:
            self._backlog = scalar(self._db, _BEHIND, CURSOR, default=0)
            if self.pause() <= 0:
                self._backlog = 0
        admitted = []
        while self._queue:
            _, start, minion = self._queue[0]
            weight = self._weights[minion]
            limit = _MAX_BACKLOG_FOR_SMALL if weight <= _SMALL_BATCH else _MAX_BACKLOG
            if self._backlog >= limit:
                break
            heapq.heappop(self._queue)
            del self._weights[minion]
            self._virtual_time = max(self._virtual_time, start)
            self._backlog += weight
            self._last_progress = time.monotonic()
            admitted.append(minion)
        return admitted

    def pause(self) -> float:
        """The seconds until `admit` is worth calling again, if the reactor does not move."""
        stalled_for = time.monotonic() - self._last_progress if self._queue else 0
        return _STALL_TIMEOUT - stalled_for
