"""Finds a log's content again after it has been renamed, copied or compressed."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sentinel.beacons.logfile import UNREADABLE, Bookmark, LogFile

_MAX_HEADS = 16


def _candidates(path: Path, inode: int = -1) -> list[tuple[os.stat_result, Path]]:
    """Files in a log's folder that may hold its content, oldest first."""
    found = []
    with contextlib.suppress(OSError), os.scandir(path.parent) as entries:
        for entry in entries:
            if entry.name.startswith(path.stem) or entry.inode() == inode:
                with contextlib.suppress(OSError):
                    found.append((entry.stat(), Path(entry.path)))
    return sorted(found, key=lambda pair: pair[0].st_mtime_ns)


def open_if_same(path: Path, bookmark: Bookmark) -> LogFile | None:
    with contextlib.suppress(*UNREADABLE), contextlib.ExitStack() as cleanup:
        file = LogFile(path, bookmark)
        cleanup.callback(file.close)
        if file.is_same_content():
            cleanup.pop_all()
            return file
    return None


def find_again(path: Path, bookmark: Bookmark) -> LogFile | None:
    """Open the file that a bookmark is in: the same inode if it fits, or else the newest copy."""
    candidates = reversed(_candidates(path, bookmark.inode))
    for _, other in sorted(candidates, key=lambda pair: pair[0].st_ino != bookmark.inode):
        if file := open_if_same(other, bookmark):
            return file
    return None


def _head(file: LogFile) -> int:
    try:
        return file.head()
    except UNREADABLE:
        return 0  # Perhaps it is still being compressed.


class RotationHistory(msgspec.Struct):
    """Remembers which rotations have been read, to find one that was missed."""

    #: Rotations that were modified before this time (in ns) have been read.
    horizon: int = 0
    #: Checksums of the latest rotations' starts, since a copy or compression changes the time.
    heads: list[int] = []

    def note_done(self, file: LogFile, still_open: list[LogFile]) -> None:
        times = (other.status().st_mtime_ns for other in (file, *still_open))
        self.horizon = max(self.horizon, min(times))
        if head := _head(file):
            self.heads = [*self.heads, head][-_MAX_HEADS:]

    def unseen(self, path: Path, known: list[LogFile]) -> Iterator[LogFile]:
        """Open the rotations that have not been read, oldest first."""
        is_rotation = re.compile(re.escape(path.name) + r"[.-](old|[0-9][0-9_-]*)(\.gz)?").fullmatch
        inodes = {file.bookmark.inode for file in known}
        heads: set[int] | None = None
        for status, other in _candidates(path):
            recent = status.st_mtime_ns >= self.horizon and status.st_ino not in inodes
            if recent and is_rotation(other.name) and (file := open_if_same(other, Bookmark())):
                heads = heads or {0, *self.heads, *map(_head, known)}
                if (head := _head(file)) in heads:
                    file.close()
                else:
                    heads.add(head)
                    yield file
