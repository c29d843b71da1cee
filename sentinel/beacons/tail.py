"""Follows a log through renames, truncation and restarts, so that each line is read once."""

import math
import os
import time
from pathlib import Path
from typing import Any

import msgspec

from sentinel.beacons.file_watcher import LogWatch
from sentinel.beacons.logfile import (
    MARK_BYTES,
    UNREADABLE,
    Bookmark,
    LogFile,
    RotationHistory,
    find_again,
    open_if_same,
)
from sentinel.host.facts import boot_clock
from sentinel.model.errors import explain
from sentinel.model.names import derive_id
from sentinel.model.values import Data
from sentinel.plugin.beacons import MAX_LINE_BYTES, Line, Reading

#: A renamed log stays open until it has been quiet this long: its writer may not have moved on.
_RETIRED_QUIET_SECONDS = 300.0
MAX_RETIRED = 16
#: Lines count as just written for this long after the reader was last at the log's end.
_LIVE_SECONDS = 60.0


class _Position(msgspec.Struct):
    path: str
    #: The newest stream's name.
    stream: str
    history: RotationHistory
    #: Files that nothing has been read from have no bookmark; `history` finds them again.
    retired: list[Bookmark] = []
    current: Bookmark | None = None


def from_the_start(path: str) -> Any:
    """The position for a log that is new, so that none of it is skipped."""
    position = _Position(path, os.urandom(8).hex(), RotationHistory(time.time_ns()))
    return msgspec.to_builtins(position)


class FileSource:
    """Reads one log, and finishes its rotated ("retired") files before the current one."""

    def __init__(self, candidates: list[str], stored: Any, shared: LogWatch | None = None) -> None:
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
        self._must_save = False
        self._caught_up = -math.inf if position else boot_clock()
        if position:
            self._resume(position)
        else:
            self._start_at_end()
        self._watch, self._owns_watch = shared or LogWatch(self._candidates), not shared
        self.wait, self.wake = self._watch.wait, self._watch.wake

    def _real_path(self) -> Path:
        return Path(os.path.realpath(self._path))

    def _start_at_end(self) -> None:
        self._open_current()
        if self._current:
            self._current.skip_to_end()
        for file in self._history.unseen(self._real_path(), []):
            self._history.note_done(file, [])
            file.close()

    def _resume(self, position: _Position) -> None:
        for bookmark in position.retired:
            if file := find_again(self._real_path(), bookmark):
                self._retire(file)
            elif not bookmark.drained:
                self._lose("a rotation of it was removed before it had been read")
        if position.current:
            self._current = find_again(self._real_path(), position.current)
            if not self._current:
                self._lose("it was replaced unseen, and no rotation of it is left")

    def _lose(self, reason: str, lines: int | None = None) -> None:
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
            replaced = not old.status().st_nlink and old.bookmark.offset >= MARK_BYTES
            self._current = open_if_same(self._path, old.bookmark) if replaced else None
            if self._current:
                old.close()
                return
            self._retire(old)
        self._open_current()

    def _follow_truncation(self, file: LogFile) -> None:
        if copy := find_again(self._real_path(), file.bookmark):
            self._retire(copy)
        elif not file.bookmark.drained:
            self._lose("it was truncated before it had been read")
        file.close()
        self._current, self._must_save = None, True

    def _catch_up(self) -> None:
        """Before starting on a new file, look for unread rotations that came before it."""
        if not (self._current and self._current.bookmark.offset):
            known = [*self._retired, *filter(None, [self._current])]
            for file in self._history.unseen(self._real_path(), known):
                self._retire(file)

    def _read(self, file: LogFile, *, final: bool = False) -> list[Line] | None:
        is_live = not file.compressed and boot_clock() - self._caught_up < _LIVE_SECONDS
        lines = file.read(self._new_stream, str(self._path), is_live=is_live, final=final)
        if file.overlong:
            self._lose(f"longer than {MAX_LINE_BYTES >> 10} KiB", file.overlong)
            file.overlong = 0
        return lines

    def _read_retired(self) -> list[Line]:
        for file, active in list(self._retired.items()):
            quiet = time.monotonic() - active > _RETIRED_QUIET_SECONDS
            done = quiet or file.compressed or len(self._retired) > MAX_RETIRED
            try:
                lines = self._read(file, final=done)
            except UNREADABLE as error:
                lines = None
                self._lose(f"a rotation of it cannot be read: {explain(error)}")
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
            self._catch_up()
            if (lines := self._read_retired()) or not (file := self._current):
                return lines
            if (fresh := self._read(file)) is not None:
                return fresh
            self._follow_truncation(file)

    def read(self) -> Reading:
        reading = Reading(self._read_lines(), self._must_save)
        self._must_save = False
        if not reading.lines:
            self._caught_up = boot_clock()
        return reading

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
