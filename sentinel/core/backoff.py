"""Exponential back-off with jitter, for everything that is tried again after a failure."""

import random


def retry_delay(failures: int, first: float, longest: float) -> float:
    """A wait that doubles with each failure. It is random, so that hosts do not retry in step."""
    ceiling = min(longest, first * (1 << min(failures, 30)))
    return random.uniform(ceiling / 4, ceiling)


class Backoff:
    """Counts one task's failures in a row, and tells which of them are worth a line in the log."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.failures = 0
        self._reasons: dict[str, str] = {}

    def next_delay(self) -> float:
        """Count a failure, and return the seconds to wait before the next attempt."""
        self.failures += 1
        return retry_delay(self.failures, self._first, self._longest)

    def is_new(self, reason: str, peer: str = "") -> bool:
        """Whether the reason differs from the last one for this peer. Log only those that do."""
        last, self._reasons[peer] = self._reasons.get(peer), reason
        return reason != last

    def reset(self) -> None:
        """Call it after a success."""
        self.failures = 0
        self._reasons.clear()
