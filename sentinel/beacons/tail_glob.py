"""Follows every log that some globs name, also those that appear later."""

import fnmatch
import glob
import os
import re
import time
from pathlib import Path
from typing import Any

from sentinel.beacons.file_watcher import LogWatch
from sentinel.beacons.tail import FileSource, from_the_start
from sentinel.model.values import Data
from sentinel.plugin.beacons import Reading, Source

_LOOK_INTERVAL = 1.0
_ROTATED = re.compile(r"(.*?)([.-](?:old|[0-9][0-9_-]*))?(\.gz|\.xz|\.bz2|\.zst)?", re.DOTALL)


def open_log(path: str, stored: Any) -> Source:
    """Open one log, or every log that a glob matches. An existing file's name is never a glob."""
    path, was_glob = os.path.normpath(path), bool(stored) and "patterns" in stored
    if glob.has_magic(path) and not os.path.lexists(path):
        return GlobSource([path], stored)
    return FileSource([path], None if was_glob else stored)


class GlobSource:
    """Keeps a `FileSource` for each file that matches."""

    def __init__(self, patterns: list[str], stored: Any) -> None:
        self._patterns = patterns
        self.description = ", ".join(patterns)
        self._sources: dict[str, FileSource] = {}
        self.losses: list[Data] = []
        self._looked = time.monotonic()
        # All files share one watch, since a user may have only a few inotify instances.
        self._watch = LogWatch([])
        self.wait, self.wake = self._watch.wait, self._watch.wake
        resumed = bool(stored) and stored.get("patterns") == patterns
        try:
            for path, position in stored["files"].items() if resumed else ():
                self._open(path, position)
            self._find_files(is_new=resumed)
        except BaseException:
            self.close()
            raise

    def _open(self, path: str, position: Any) -> None:
        source = self._sources[path] = FileSource([path], position, self._watch)
        self.losses += source.losses
        source.losses = self.losses  # From now on it reports them here.

    def _paths(self) -> set[str]:
        named = {pattern for pattern in self._patterns if not glob.has_magic(pattern)}
        found = {path for each in self._patterns for path in glob.glob(each)} - named
        logs = named | found | self._sources.keys()
        return named | {p for p in found if os.path.isfile(p) and not self._is_rotation(p, logs)}

    def _is_rotation(self, path: str, logs: set[str]) -> bool:
        """Whether the file is a rotation of another log, whose own source reads it."""
        found = _ROTATED.fullmatch(path)
        assert found, "every ending is optional"
        log, ending, packed = found.groups()
        # A file with a date may be the log itself. One with a small number never is.
        is_short = ending and len(ending) <= 4
        numbered = is_short and any(fnmatch.fnmatch(log, each) for each in self._patterns)
        return bool(packed or numbered or (ending and log in logs))

    def _find_files(self, *, is_new: bool) -> bool:
        """Open new files and close finished ones. Returns whether any was opened or closed."""
        paths, before = self._paths(), set(self._sources)
        for path in sorted(paths - before):
            self._open(path, from_the_start(path) if is_new else None)
        for path in before - paths:
            # It has a problem only when all that was left of the file has been read.
            if self._sources[path].problem():
                self._sources.pop(path).close()
        if changed := before != self._sources.keys():
            self._watch.follow([Path(path) for path in self._sources])
        return changed

    def read(self) -> Reading:
        changed = False
        if time.monotonic() - self._looked > _LOOK_INTERVAL:
            changed, self._looked = self._find_files(is_new=True), time.monotonic()
        readings = [source.read() for source in self._sources.values()]
        lines = [line for reading in readings for line in reading.lines]
        return Reading(lines, changed or any(reading.must_save for reading in readings))

    def position(self) -> Any:
        files = {path: source.position() for path, source in self._sources.items()}
        return {"patterns": self._patterns, "files": files}

    def problem(self) -> str | None:
        if all(source.problem() for source in self._sources.values()):
            return f"there is no {' or '.join(self._patterns)} to read yet"
        return None

    def close(self) -> None:
        for source in self._sources.values():
            source.close()
        self._watch.close()
