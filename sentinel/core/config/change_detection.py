"""Tells when configuration files have changed and are no longer being written."""

import os
from collections.abc import Iterable
from pathlib import Path

CHECK_INTERVAL = 0.25
RESTING_INTERVAL = 1.0

_Stamp = tuple[int, int, int] | None


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class ChangeDetector:
    """Polls the files that a loader has read, and tells when they should be read again."""

    def __init__(self) -> None:
        self._loaded: dict[Path, _Stamp] = {}
        self._last_polled: dict[Path, _Stamp] = {}

    def forget(self) -> None:
        self._loaded = {}

    def watch(self, path: Path) -> Path:
        """Watch a file or folder. Call it before reading, so that no write is missed."""
        self._loaded.setdefault(path, _stamp(path))
        return path

    def watch_all(self, paths: Iterable[Path]) -> list[Path]:
        return [self.watch(path) for path in paths]

    def watch_tree(self, folder: Path) -> list[Path]:
        """Watch and return a folder and its visible subfolders. A link is followed once."""
        by_real_path: dict[Path, Path] = {}

        def visit(path: Path) -> None:
            if by_real_path.setdefault(path.resolve(), self.watch(path)) is path:
                for child in sorted(path.glob("[!.]*")):
                    if os.path.isdir(child):
                        visit(child)
                    elif not os.path.exists(child):
                        self.watch(child)  # A link whose target may come back.

        visit(folder)
        return list(by_real_path.values())

    def watched_paths(self) -> list[Path]:
        return list(self._loaded)

    def poll_interval(self) -> float:
        """Seconds until the next poll. Long at rest, as polling is most of an idle
        minion's work."""
        return CHECK_INTERVAL if self._last_polled != self._loaded else RESTING_INTERVAL

    def has_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._loaded.items())

    def has_stable_change(self) -> bool:
        """True once a change looks the same twice: a half-saved file must not be loaded."""
        before = self._last_polled
        self._last_polled = {path: _stamp(path) for path in self._loaded}
        return self._last_polled != self._loaded and self._last_polled == before
