"""Follows logs through renames, truncation and restarts, so that each line is read once."""

import fnmatch
import glob
import math
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from sentinel.beacons import logfile
from sentinel.beacons.file_watcher import LogWatch
from sentinel.beacons.logfile import UNREADABLE, Bookmark, LogFile, RotationHistory
from sentinel.host.facts import boot_clock
from sentinel.model.errors import explain
from sentinel.model.names import derive_id
from sentinel.model.values import Data
from sentinel.plugin.beacons import MAX_LINE_BYTES, Line, Reading, Source

#: A renamed log stays open until it has been quiet this long: its writer may not have moved on.
_RETIRED_QUIET_SECONDS = 300.0
MAX_RETIRED = 16
#: Lines count as just written for this long after the reader was last at the log's end.
_LIVE_SECONDS = 60.0
_GLOB_INTERVAL = 1.0
_SETTLED_NANOSECONDS = 3 * 10**9
_ROTATED = re.compile(r"(.*?)([.-](?:old|[0-9][0-9_-]*))?(\.gz|\.xz|\.bz2|\.zst)?", re.DOTALL)
_IsRecent = Callable[[str], bool | None]


class _Position(msgspec.Struct):
    path: str
    #: The newest stream's name.
    stream: str
    history: RotationHistory
    #: Files that nothing has been read from have no bookmark; `history` finds them again.
    retired: list[Bookmark] = []
    current: Bookmark | None = None


def _from_the_start(path: str) -> Any:
    """The position for a log that is new, so that none of it is skipped."""
    position = _Position(path, os.urandom(8).hex(), RotationHistory(time.time_ns()))
    return msgspec.to_builtins(position)


class FileSource:
    """Reads one log, and finishes its rotated ("retired") files before the current one."""

    def __init__(
        self,
        candidates: list[str],
        stored: Any,
        shared: LogWatch | None = None,
        is_recent: _IsRecent | None = None,
    ) -> None:
        """Follow the first of `candidates` that exists. With no position, start at the end."""
        position = msgspec.convert(stored, _Position) if stored else None
        if position and position.path not in candidates:
            position = None
        if position and (position.current or position.retired):
            candidates = [position.path]
        self._candidates = [Path(candidate) for candidate in candidates]
        self._path = self._candidates[0]
        self._stream = position.stream if position else os.urandom(8).hex()
        self._history = position.history if position else RotationHistory()
        self._current: LogFile | None = None
        self._retired: dict[LogFile, float] = {}
        self.losses: list[Data] = []
        self._problem: str | None = None
        self._must_save = self._is_at_end = False
        #: When the empty log and its folder had last changed, as of the last look for rotations.
        self._searched: tuple[int, int] | None = None
        self._caught_up = -math.inf if position else boot_clock()
        if position:
            self._resume(position)
        else:
            self._start_at_end(is_recent)
        self._watch, self._owns_watch = shared or LogWatch(self._candidates), not shared
        self.wait, self.wake = self._watch.wait, self._watch.wake

    def _real_path(self) -> Path:
        return Path(os.path.realpath(self._path))

    def _start_at_end(self, is_recent: _IsRecent | None) -> None:
        self._open_current()
        if self._current:
            self._current.skip_to_end(is_recent)
        for file in self._history.unseen(self._real_path(), []):
            self._history.note_done(file, [])
            file.close()

    def _resume(self, position: _Position) -> None:
        for bookmark in position.retired:
            if file := logfile.find_again(self._real_path(), bookmark):
                self._retire(file)
            elif not bookmark.drained:
                self._report_loss("a rotation of it was removed before it had been read")
        if position.current:
            self._current = logfile.find_again(self._real_path(), position.current)
            if not self._current:
                self._report_loss("it was replaced unseen, and no rotation of it is left")

    def _report_loss(self, reason: str, lines: int | None = None) -> None:
        self.losses.append({"file": str(self._path), "lines": lines, "reason": reason})

    def _new_stream(self) -> str:
        # Derived, so that a minion restored from a copy gives the same lines the same keys.
        self._stream = derive_id(self._stream)[:16]
        return self._stream

    def _retire(self, file: LogFile) -> None:
        self._retired[file], self._must_save = time.monotonic(), True

    def _open_current(self) -> None:
        if len(self._candidates) > 1:
            self._path = next(filter(os.path.exists, self._candidates), self._candidates[0])
        try:
            self._current, self._problem = LogFile(self._path), None
            self._candidates = [self._path]
        except FileNotFoundError:
            names = " or ".join(map(str, self._candidates))
            self._problem = None if self._retired else f"there is no {names} yet"
        except PermissionError as error:
            # If it started without a position, it would later read the whole old log as new.
            if not self._retired:
                raise
            self._problem = explain(error)

    def _follow_rename(self) -> None:
        if old := self._current:
            try:
                if self._path.stat().st_ino == old.bookmark.inode:
                    return
            except FileNotFoundError:
                pass
            if not old.is_same_content():
                self._follow_truncation(old)  # It was copied and emptied first.
                self._open_current()
                return
            # An editor, or `sed -i`, replaces a file with a copy of itself.
            replaced = not old.status().st_nlink and old.bookmark.offset >= logfile.MARK_BYTES
            self._current = logfile.open_if_same(self._path, old.bookmark) if replaced else None
            if self._current:
                old.close()
                return
            self._retire(old)
        self._open_current()

    def _follow_truncation(self, file: LogFile) -> None:
        if copy := logfile.find_again(self._real_path(), file.bookmark):
            self._retire(copy)
        elif not file.bookmark.drained:
            self._report_loss("it was truncated before it had been read")
        file.close()
        self._current, self._must_save = None, True

    def _is_as_searched(self) -> bool:
        """Whether the empty log and its folder are unchanged, so that no rotation can be new."""
        assert self._current
        try:
            stamps = self._current.status().st_ctime_ns, self._real_path().parent.stat().st_ctime_ns
        except OSError:
            return False
        # A change that follows closely may get the same time.
        is_settled = time.time_ns() - max(stamps) > _SETTLED_NANOSECONDS
        before, self._searched = self._searched, stamps if is_settled else None
        return stamps == before

    def _retire_missed_rotations(self) -> None:
        """Before starting on a new file, look for unread rotations that came before it."""
        if not (self._current and (self._current.bookmark.offset or self._is_as_searched())):
            known = [*self._retired, *filter(None, [self._current])]
            for file in self._history.unseen(self._real_path(), known):
                self._retire(file)

    def _read(self, file: LogFile, *, final: bool = False) -> list[Line] | None:
        is_live = not file.compressed and boot_clock() - self._caught_up < _LIVE_SECONDS
        lines = file.read(self._new_stream, str(self._path), is_live=is_live, final=final)
        if file.overlong:
            self._report_loss(f"longer than {MAX_LINE_BYTES >> 10} KiB", file.overlong)
            file.overlong = 0
        return lines

    def _read_retired(self) -> list[Line]:
        for file, last_active in list(self._retired.items()):
            quiet = time.monotonic() - last_active > _RETIRED_QUIET_SECONDS
            done = quiet or file.compressed or len(self._retired) > MAX_RETIRED
            try:
                lines = self._read(file, final=done)
            except UNREADABLE as error:
                lines = None
                self._report_loss(f"a rotation of it cannot be read: {explain(error)}")
            if lines:
                self._retired[file] = time.monotonic()
                return lines
            if done or lines is None:
                del self._retired[file]
                self._history.note_done(file, list(self._retired))
                file.close()
                self._must_save = True
        return []

    def _read_lines(self) -> list[Line]:
        while True:
            self._follow_rename()
            self._retire_missed_rotations()
            if (lines := self._read_retired()) or not (file := self._current):
                return lines
            if (fresh := self._read(file)) is not None:
                return fresh
            self._follow_truncation(file)

    def read(self) -> Reading:
        reading = Reading(self._read_lines(), self._must_save)
        self._must_save, self._is_at_end = False, not reading.lines
        if not reading.lines:
            self._caught_up = boot_clock()
        return reading

    def is_due(self, grown: set[Path]) -> bool:
        """Whether a read may give lines, if only these logs have been written to."""
        is_quiet = self._is_at_end and self._current and not self._retired
        return not is_quiet or bool(grown and self._path in grown)

    def position(self) -> Any:
        retired = [file.bookmark for file in self._retired if file.bookmark.offset]
        current = self._current.bookmark if self._current else Bookmark()
        position = _Position(str(self._path), self._stream, self._history, retired)
        position.current = current if current.offset else None
        return msgspec.to_builtins(position)

    @property
    def description(self) -> str:
        return str(self._path)

    def problem(self) -> str | None:
        return self._problem

    def close(self) -> None:
        if self._owns_watch:
            self._watch.close()
        for file in (*self._retired, *filter(None, [self._current])):
            file.close()


def unrotated(path: str) -> str:
    """The log that this file is a rotation of, if that exists; otherwise the file itself."""
    found = _ROTATED.fullmatch(path)
    return found[1] if found and os.path.exists(found[1]) else path


def _positions_by_path(stored: Any) -> dict[str, Any]:
    """From the position of one log or of several."""
    return {stored["path"]: stored} if "path" in (stored or {}) else (stored or {}).get("files", {})


def open_log(path: str, stored: Any) -> Source:
    """Open one log, or every log that a glob matches. An existing file's name is never a glob."""
    if glob.has_magic(path := os.path.normpath(path)) and not os.path.lexists(path):
        return GlobSource([path], stored)
    return FileSource([path], _positions_by_path(stored).get(path))


class GlobSource:
    """Keeps a `FileSource` for each file that some globs match, also those that appear later."""

    def __init__(
        self,
        names: list[str],
        stored: Any,
        patterns: Callable[[], list[str]] | None = None,
        is_recent: _IsRecent | None = None,
    ) -> None:
        """`names` are paths and globs, of which one must exist.

        With `patterns`, which returns what the names stand for at the time, each path must exist.
        """
        self._names, self._patterns = names, patterns or (lambda: names)
        self._is_recent, self._needs_each = is_recent, patterns is not None
        self.description = ", ".join(names)
        self._sources: dict[str, FileSource] = {}
        self.losses: list[Data] = []
        self._last_glob = time.monotonic()
        # All files share one watch, since a user may have only a few inotify instances.
        self._watch = LogWatch([])
        self.wait, self.wake = self._watch.wait, self._watch.wake
        self.wake_when_readable = self._watch.wake_when_readable
        resumed = bool(stored) and stored.get("patterns") == names
        try:
            wanted = self._paths()
            for path, position in _positions_by_path(stored).items():
                if resumed or path in wanted:
                    self._open(path, position)
            self._find_files(is_new=resumed)
        except BaseException:
            self.close()
            raise

    def _open(self, path: str, position: Any) -> None:
        source = self._sources[path] = FileSource([path], position, self._watch, self._is_recent)
        self.losses += source.losses
        source.losses = self.losses  # From now on it reports them here.

    def _paths(self) -> set[str]:
        patterns = self._patterns()
        named = {each for each in patterns if not glob.has_magic(each) or os.path.lexists(each)}
        found = {path for each in patterns for path in glob.glob(each)} - named
        logs = named | found | self._sources.keys()
        return named | {p for p in found if os.path.isfile(p) and not self._is_rotation(p, logs)}

    def _is_rotation(self, path: str, logs: set[str]) -> bool:
        """Whether the file is a rotation of another log, whose own source reads it."""
        found = _ROTATED.fullmatch(path)
        assert found, "every ending is optional"
        log, ending, compression = found.groups()
        # A file with a date may be the log itself. One with a small number never is.
        is_short = ending and len(ending) <= 4
        numbered = is_short and any(fnmatch.fnmatch(log, each) for each in self._patterns())
        return bool(compression or numbered or (ending and log in logs))

    def _find_files(self, *, is_new: bool) -> bool:
        """Open new files and close finished ones. Returns whether any was opened or closed."""
        paths, before = self._paths(), set(self._sources)
        for path in sorted(paths - before):
            self._open(path, _from_the_start(path) if is_new else None)
        for path in before - paths:
            # It has a problem only when all that was left of the file has been read.
            if self._sources[path].problem():
                self._sources.pop(path).close()
        if changed := before != self._sources.keys():
            self._watch.follow([Path(path) for path in self._sources])
        return changed

    def read(self) -> Reading:
        changed = False
        if time.monotonic() - self._last_glob > _GLOB_INTERVAL:
            changed, self._last_glob = self._find_files(is_new=True), time.monotonic()
        # A server may have hundreds of logs, and writes to a few of them at a time.
        grown = self._watch.take_grown()
        due = (each for each in self._sources.values() if grown is None or each.is_due(grown))
        readings = [source.read() for source in due]
        lines = [line for reading in readings for line in reading.lines]
        return Reading(lines, changed or any(reading.must_save for reading in readings))

    def position(self) -> Any:
        files = {path: source.position() for path, source in self._sources.items()}
        return {"patterns": self._names, "files": files}

    def problem(self) -> str | None:
        if all(source.problem() for source in self._sources.values()):
            return f"there is no {' or '.join(self._names)} to read yet"
        named = (self._sources.get(name) for name in self._names if self._needs_each)
        return next(filter(None, (source.problem() for source in named if source)), None)

    def close(self) -> None:
        for source in self._sources.values():
            source.close()
        self._watch.close()
