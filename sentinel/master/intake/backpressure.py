"""Says how much may go into the log now, so that the reactor stays close behind.

The reactor reads in order, so all that it is behind by would delay everyone's next reaction. A
backlog is better left in the spools of those who make it. Amounts are in bytes of the log.
"""

from sentinel.core.store.connection import scalar
from sentinel.core.store.database import Store

CURSOR = "reactor"

#: A round is about this many seconds of the master's work for each busy minion, within the bounds
#: below. Larger rounds share a commit among more records; smaller ones delay other events less.
_SECONDS_EACH, _LONGEST_ROUND = 0.003, 0.05
#: The shortest round while only the busy minions themselves have events to be delayed, and while
#: there is only one of them. Rounds as long as the second would be shared unevenly among several.
_UNDISTURBED_ROUND, _LONE_ROUND = 0.015, 0.035
#: A round also has the time for its commits, and mostly as much again for more work. Otherwise a
#: slow disk would make the rounds small, and so the master slower still.
_COMMITS_PER_ROUND = 2
MIN_ROUND_BYTES, _MAX_ROUND_BYTES = 12 << 10, 1 << 20
#: In bytes a second. It is low, since the rules may be slow with the events of a new flood.
_FIRST_SPEED = 1 << 20
_SAMPLE_SECONDS = 0.02
#: Quiet streams are admitted up to this backlog, since each adds little to anyone's wait.
_MAX_BACKLOG_FOR_QUIET = 2 << 20
#: After a quiet stream's event, rounds wait about as long as the reaction to it takes: these
#: seconds and two commits. Such waits take no more than this share of the time.
_YIELD_SECONDS, _YIELD_SHARE = 0.003, 0.25
#: Intake goes on after this long, so that a stuck or absent reactor cannot stop it for good.
_STALL_TIMEOUT, _STALLED_ROUND_BYTES = 1.0, 256 << 10
_BEHIND = (
    "SELECT value - position FROM counters, cursors "
    "WHERE counters.name = 'log head' AND cursors.name = ?"
)


class Backpressure:
    """Paces busy minions in rounds, whose size follows the measured speed. Times are monotonic."""

    def __init__(self, store: Store) -> None:
        self._store = store
        #: The backlog as last read, plus all admitted since, so that it is seldom queried.
        self._backlog = _MAX_BACKLOG_FOR_QUIET
        self._speed: float = _FIRST_SPEED
        #: The time and the backlog at the end of the last round.
        self._last_round_at, self._last_backlog = 0.0, 0
        self._sample_seconds, self._sample_bytes = 0.0, 0
        self._yielding_until = self._next_yield_at = 0.0
        #: Since when batches have waited for a round; None if none does.
        self._waiting_since: float | None = None

    def _is_behind_by(self, limit: int) -> bool:
        if self._backlog >= limit:
            self._backlog = scalar(self._store, _BEHIND, CURSOR, default=0)
        return self._backlog >= limit

    def has_room_for_quiet(self) -> bool:
        return not self._is_behind_by(_MAX_BACKLOG_FOR_QUIET)

    def note_admitted(self, size: int) -> None:
        self._backlog += size
        self._last_backlog += size

    def yield_to_quiet(self, now: float) -> None:
        if now >= self._next_yield_at:
            seconds = _YIELD_SECONDS + _COMMITS_PER_ROUND * self._store.commit_seconds
            self._yielding_until, self._next_yield_at = now + seconds, now + seconds / _YIELD_SHARE

    def next_round(self, now: float, busy: int, *, others_active: bool, alone: bool = False) -> int:
        """How much the `busy` minions may store now. Call `end_round` unless that is 0."""
        if now < self._yielding_until:
            return 0
        if self._waiting_since is None and now - self._last_round_at > _STALL_TIMEOUT:
            self._speed = _FIRST_SPEED
        shortest = 0 if others_active else _LONE_ROUND if alone else _UNDISTURBED_ROUND
        work = max(busy * _SECONDS_EACH, shortest)
        commits = _COMMITS_PER_ROUND * (1 if others_active and busy == 1 else 2)
        size = int(self._speed * (min(work, _LONGEST_ROUND) + commits * self._store.commit_seconds))
        size = min(max(size, MIN_ROUND_BYTES), _MAX_ROUND_BYTES)
        # One busy minion gets one round at a time. For several, the next is stored meanwhile.
        if self._is_behind_by(size // 4 if busy == 1 else size):
            if self._waiting_since is None:
                self._waiting_since = now
            return 0 if self.pause(now) > 0 else _STALLED_ROUND_BYTES
        # Without a wait, the time since the last round is the minions' and not the master's.
        if self._waiting_since is not None:
            self._measure(now - self._last_round_at, self._last_backlog - self._backlog)
        return size

    def _measure(self, seconds: float, judged: int) -> None:
        self._sample_seconds += seconds
        self._sample_bytes += judged
        if self._sample_seconds >= _SAMPLE_SECONDS:
            self._speed = (self._speed + max(self._sample_bytes, 0) / self._sample_seconds) / 2
            self._sample_seconds, self._sample_bytes = 0, 0

    def end_round(self, now: float, size: int, *, more_wait: bool) -> None:
        self._backlog += size
        self._last_round_at, self._last_backlog = now, self._backlog
        self._waiting_since = now if more_wait else None

    def pause(self, now: float) -> float:
        """The seconds until `next_round` is worth calling again, if the reactor does not move."""
        if now < self._yielding_until:
            return self._yielding_until - now
        return _STALL_TIMEOUT - (0 if self._waiting_since is None else now - self._waiting_since)
