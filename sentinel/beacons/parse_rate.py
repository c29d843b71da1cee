"""Notices a log whose lines mostly fail to parse, which leaves its beacon blind."""

from sentinel.beacons.bounded import drop_oldest
from sentinel.plugin.beacons import Line

#: A log is judged by about this many of its latest lines, once this many have failed.
_WINDOW, _FEWEST_FAILURES = 100, 10
_MAX_LOGS = 1000


def log_of(line: Line) -> str:
    return line.read.path if line.read else "the journal" if line.entry else "the log"


class ParseRate:
    """Counts lines that were and were not understood. Other programs' lines are not counted."""

    def __init__(self) -> None:
        #: For each log with a recent failure: its recent failures and successes.
        self._recent: dict[str, list[int]] = {}
        self.failures = 0

    def note_success(self, line: Line) -> None:
        if self._recent and log_of(line) in self._recent:
            self._count(line, 1)

    def note_failure(self, line: Line) -> None:
        self.failures += 1
        self._recent.setdefault(log_of(line), [0, 0])
        self._count(line, 0)
        drop_oldest(self._recent, _MAX_LOGS)

    def _count(self, line: Line, column: int) -> None:
        counts = self._recent[log_of(line)]
        counts[column] += 1
        if sum(counts) >= _WINDOW:
            counts[:] = counts[0] // 2, counts[1] // 2
            if not counts[0]:
                del self._recent[log_of(line)]

    def problem(self, beacon: str) -> str | None:
        for log, (failures, successes) in self._recent.items():
            if failures >= _FEWEST_FAILURES and failures > successes:
                return (
                    f"most lines of {log} are in a format that it does not know; "
                    f"`sentinel beacon replay {beacon} FILE` shows the first"
                )
        return None
