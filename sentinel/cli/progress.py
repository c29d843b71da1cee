"""How far a command has got: a bar and a summary for a job, and counts for bulk work."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from sentinel.cli.output import tell
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data

#: Seconds between the lines that say how far bulk work has got.
REPORT_INTERVAL = 1.0
_BAR_WIDTH = 30
_CLEAR_LINE = "\r\x1b[K"
_OUTCOMES = {"ok": "Succeeded", "not_connected": "Not connected", "no_response": "No response"}


@contextmanager
def reporting(describe: Callable[[], str]) -> Iterator[None]:
    """Print a description at intervals, for as long as the block runs."""
    ended = threading.Event()

    def report() -> None:
        # The work itself reports an error, such as a master that has stopped.
        with suppress(SentinelError):
            while not ended.wait(REPORT_INTERVAL):
                tell(describe())

    (thread := threading.Thread(target=report, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def without_progress(replies: Iterable[Data]) -> list[Data]:
    """Print a bulk operation's progress at intervals, and return its other replies."""
    results, told = [], time.monotonic()
    for reply in replies:
        if not (progress := reply.get("progress")):
            results.append(reply)
        elif time.monotonic() - told > REPORT_INTERVAL:
            tell(f"{progress['done']:,} of {progress['total']:,} done")
            told = time.monotonic()
    return results


class Progress:
    def __init__(self, minions: list[str]) -> None:
        self._targeted = set(minions)
        self._on_terminal = sys.stderr.isatty()
        self.statuses: dict[str, str] = {}

    def __enter__(self) -> Self:
        self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def record(self, minion: str, status: str) -> None:
        self._targeted.add(minion)
        self.statuses[minion] = status
        self._draw()

    def hide(self) -> None:
        """Call before printing a result, which may share the terminal."""
        self._write("")

    def _draw(self) -> None:
        if not self._on_terminal:
            return
        done, total = len(self.statuses), len(self._targeted)
        self._write(f"[{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}] {done}/{total}")

    def _write(self, text: str) -> None:
        if self._on_terminal:
            print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)

    def summary(self) -> str:
        groups: dict[str, list[str]] = {"Succeeded": [], "Failed": []}
        groups |= {outcome: [] for outcome in _OUTCOMES.values()}
        for minion, status in sorted(self.statuses.items()):
            groups[_OUTCOMES.get(status, "Failed")].append(minion)
        lines = ["Summary", f"  {'Targeted:':15}{len(self._targeted)}"]
        for outcome, minions in groups.items():
            names = f" ({', '.join(minions)})" if minions and outcome != "Succeeded" else ""
            lines.append(f"  {outcome + ':':15}{len(minions)}{names}")
        return "\n".join(lines)
