"""Reads whole lines from one log file, and finds it again after it has been rotated."""

import contextlib
import gzip
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import msgspec

from sentinel.model.errors import SentinelError
from sentinel.model.values import to_text
from sentinel.plugin.beacons import MAX_LINE_BYTES, FileRead, Line

MARK_BYTES = 512
_CHUNK_BYTES = 2 * MAX_LINE_BYTES
_MOST_RECENT_BYTES = 4 << 20
#: All that reading a file, compressed or not, can raise.
UNREADABLE = (OSError, EOFError, zlib.error, SentinelError)


class Bookmark(msgspec.Struct):
    """The stored position in one file."""

    inode: int = 0
    #: 16 hex digits that name this file's content across renames; given when it is first read.
    stream: str = ""
    offset: int = 0
    #: A checksum of the bytes just before `offset`, which tells the same content from new.
    mark: int = 0
    #: Inside a line that is too long.
    skipping: bool = False
    #: Whether the last read reached the end.
    drained: bool = False


def decode_line(raw: bytes) -> str:
    return to_text(raw.rstrip(b"\r").lstrip(b"\0").removeprefix(b"\xef\xbb\xbf"))


def decode_lines(raw: bytes) -> list[str]:
    """Decode lines with line breaks between them. Doing that at once is much faster."""
    if raw.isascii() and b"\r" not in raw and b"\0" not in raw:
        return raw.decode().split("\n")
    return list(map(decode_line, raw.split(b"\n")))


class LogFile:
    """An open log file with its bookmark. It notices when its content is replaced."""

    def __init__(self, path: Path, bookmark: Bookmark | None = None) -> None:
        # Without O_NONBLOCK, opening a pipe would wait for ever.
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        if not stat.S_ISREG((status := os.fstat(fd)).st_mode):
            os.close(fd)
            raise SentinelError(f"{path} is not a regular file")
        self._raw = os.fdopen(fd, "rb", buffering=0)
        self.compressed = path.suffix == ".gz"
        self._file: IO[bytes] | gzip.GzipFile
        self._file = gzip.GzipFile(fileobj=self._raw) if self.compressed else self._raw
        self.bookmark = msgspec.structs.replace(bookmark or Bookmark(), inode=status.st_ino)
        self.overlong = 0
        self._bytes_before: bytes | None = None

    def status(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    def _bytes(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(count)

    def head(self) -> int:
        """A checksum of the file's start, which its copies share; 0 if it is empty."""
        return zlib.crc32(self._bytes(0, MARK_BYTES))

    def _before_and_after(self, count: int) -> tuple[bytes, bytes]:
        """Read the bytes on both sides of the offset at once, so no truncation comes between."""
        if self.compressed and self._bytes_before is not None:
            # It can't change, and going back would mean unpacking it from the start.
            return self._bytes_before, self._bytes(self.bookmark.offset, count)
        behind = min(self.bookmark.offset, MARK_BYTES)
        chunk = self._bytes(self.bookmark.offset - behind, behind + count)
        return chunk[:behind], chunk[behind:]

    def is_same_content(self) -> bool:
        return zlib.crc32(self._before_and_after(0)[0]) == self.bookmark.mark

    def skip_to_end(self, is_recent: Callable[[str], bool | None] | None = None) -> None:
        """Move to the end, or to the start of the last line if that is still being written.

        With `is_recent`, stop before the last lines that it accepts. It returns None for a line
        with no time.
        """
        length = _MOST_RECENT_BYTES if is_recent else MAX_LINE_BYTES
        start = max(0, self.status().st_size - length)
        whole_lines = (tail := self._bytes(start, length))[: tail.rfind(b"\n") + 1]
        self.bookmark.offset = offset = start + len(whole_lines)
        # Unless the file starts here, the first is only the end of a line.
        for raw in reversed(whole_lines.split(b"\n")[bool(start) : -1]):
            if not is_recent or (verdict := is_recent(decode_line(raw))) is False:
                break
            offset -= len(raw) + 1
            if verdict:
                self.bookmark.offset = offset
        self.bookmark.mark = zlib.crc32(self._before_and_after(0)[0])
        self.bookmark.drained = True

    def read(
        self, new_stream: Callable[[], str], log: str, *, is_live: bool, final: bool = False
    ) -> list[Line] | None:
        """The next lines; None if the content was replaced. A `final` line needs no newline."""
        bookmark = self.bookmark
        while True:
            before, chunk = self._before_and_after(_CHUNK_BYTES)
            if zlib.crc32(before) != bookmark.mark:
                return None
            bookmark.drained = len(chunk) < _CHUNK_BYTES
            if self.compressed:
                chunk += self._file.readline(MAX_LINE_BYTES)
            *raw_lines, unfinished = chunk.split(b"\n")
            consumed = len(chunk) - len(unfinished)
            if final and unfinished and bookmark.drained:
                raw_lines, consumed = [*raw_lines, unfinished], len(chunk)
            if raw_lines:
                bookmark.stream = bookmark.stream or new_stream()
            elif not bookmark.drained:
                # A truncated file whose writer kept its offset starts with a run of zeros.
                consumed = len(chunk) - len(chunk.lstrip(b"\0"))
                if not consumed:
                    consumed, bookmark.skipping = len(chunk), True
            lines = list(self._lines(raw_lines, FileRead(log, is_live, bookmark.drained)))
            bookmark.offset += consumed
            self._bytes_before = (before + chunk[:consumed])[-MARK_BYTES:]
            bookmark.mark = zlib.crc32(self._bytes_before)
            if lines or not consumed:
                return lines

    def _lines(self, raw_lines: list[bytes], read: FileRead) -> Iterator[Line]:
        bookmark, offset = self.bookmark, self.bookmark.offset
        stream, texts = bookmark.stream, decode_lines(b"\n".join(raw_lines)) if raw_lines else ()
        for raw, text in zip(raw_lines, texts, strict=True):
            if bookmark.skipping or len(raw.lstrip(b"\0")) > MAX_LINE_BYTES:
                self.overlong += 1
                bookmark.skipping = False
            else:
                yield Line(text, f"{stream}{offset % (1 << 40):010x}", None, None, read)
            offset += len(raw) + 1

    def close(self) -> None:
        self._raw.close()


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
