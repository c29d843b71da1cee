"""A file of lines, rotated by size."""

import contextlib
import mmap
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from sentinel.core.atomic_write import sync
from sentinel.core.files import opened
from sentinel.model.errors import explain
from sentinel.model.events import Event
from sentinel.model.kinds import AbsolutePath, Size, between
from sentinel.plugin.delivery import DONE, Attempt
from sentinel.plugin.forwarders import Document, EventSink, Item, as_line


class Settings(msgspec.Struct, kw_only=True):
    path: AbsolutePath
    max_size: Size = 100 << 20
    #: How many rotated files are kept.
    keep: Annotated[int, between(1, 1000)] = 10


def _last_lines(path: Path, count: int) -> list[bytes]:
    """The last whole lines. A line that a crash or a full disk cut short is removed first."""
    with contextlib.suppress(FileNotFoundError, ValueError), path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = end = content.rfind(b"\n") + 1
            for _ in range(count):
                start = content.rfind(b"\n", 0, max(start - 1, 0)) + 1
            lines = [line + b"\n" for line in content[start:end].split(b"\n")[:-1]]
        file.truncate(end)
        return lines
    return []


def _is_line_of(item: Item, line: bytes) -> bool:
    """Compare up to the event's id. What is known of its address comes later, and can change."""
    before, id, _ = item.payload.partition(item.event.id.encode())
    return line.startswith(before + id)


def _count_written(items: Sequence[Item], last: list[bytes]) -> int:
    """How many of the first items the lines end with. A restored log may have another order."""
    for count, item in enumerate(items[: len(last)], 1):
        if _is_line_of(item, last[-1]):
            return count if all(map(_is_line_of, items, last[-count:])) else 0
    return 0


class Sink(EventSink):
    def __init__(self, settings: Settings) -> None:
        self._settings, self._path = settings, Path(settings.path)
        #: At first, and after a failure, the file may hold part of the batch already.
        self._may_hold_batch = True

    def encode(self, event: Event, document: Document) -> bytes:
        return as_line(document) + b"\n"

    def send(self, items: Sequence[Item]) -> list[Attempt]:
        lines = [item.payload for item in items]
        try:
            if self._may_hold_batch:
                count = len(items)
                last = _last_lines(self._path, count) or _last_lines(self._numbered(1), count)
                lines = lines[_count_written(items, last) :]
            self._may_hold_batch = True
            self._append(b"".join(lines))
            self._may_hold_batch = False
        except OSError as error:
            return [Attempt("hold", explain(error))] * len(items)
        return [DONE] * len(items)

    def _numbered(self, number: int) -> Path:
        return Path(f"{self._path}.{number}") if number else self._path

    def _append(self, content: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        size = self._path.stat().st_size if self._path.exists() else 0
        if rotates := content and size and size + len(content) > self._settings.max_size:
            for number in reversed(range(self._settings.keep)):
                with contextlib.suppress(FileNotFoundError):
                    self._numbered(number).replace(self._numbered(number + 1))
        # Opened anew each time, so that another tool may rotate it too.
        with opened(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW) as fd:
            while content:
                content = content[os.write(fd, content) :]
            os.fsync(fd)
        if rotates or not size:
            sync(self._path.parent)
