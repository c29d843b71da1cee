"""Watches paths, on the caller's own thread. Every beacon that waits for files uses this."""

import contextlib
import errno
import math
import os
import select
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sentinel.beacons import inotify
from sentinel.beacons.inotify import APPEARED, VANISHED, Inotify
from sentinel.core.wakeup import Wakeup
from sentinel.model.errors import SentinelError

#: For what inotify can't see: network file systems, and folders that don't exist yet.
LONGEST_WAIT = 2.0
_CHECK_INTERVAL = 10.0
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

OVERFLOWED = "the kernel's queue of file events overflowed"


class WatchLost(SentinelError):
    def __init__(self, path: str) -> None:
        super().__init__(f"the watch on {path} was lost to a mount, an unmount or a changed link")


class FileEvent(NamedTuple):
    #: The path that the watch was asked for; empty after an overflow.
    watched: str
    #: What it happened to: the same, or an entry of it.
    path: str
    mask: int
    cookie: int = 0


class _Watch(NamedTuple):
    number: int
    mask: int
    identity: tuple[int, int] | None


def ancestors(path: str) -> Iterator[str]:
    """Nearest first."""
    while path != "/":
        yield (path := os.path.dirname(path))


def normalise_path(path: str) -> str:
    return "/" + os.path.normpath(path).lstrip("/")


def _identity(path: str, mask: int) -> tuple[int, int] | None:
    try:
        status = os.stat(path, follow_symlinks=not mask & inotify.DONT_FOLLOW)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class PathWatcher:
    def __init__(self) -> None:
        self._kernel = Inotify()
        self._bell = Wakeup()
        self.wake = self._bell.signal
        # The kernel flags this file whenever something is mounted or unmounted.
        self._mounts = os.open("/proc/self/mounts", os.O_RDONLY)
        self._poller = select.poll()
        self._poller.register(self._kernel, select.POLLIN)
        self._poller.register(self._bell, select.POLLIN)
        self._poller.register(self._mounts, select.POLLPRI)
        self._by_path: dict[str, _Watch] = {}
        self._paths: dict[int, list[str]] = {}
        self._approaches: set[str] = set()
        self._remounted = False
        self._checked = time.monotonic()
        #: Why each of these paths could not be watched.
        self.refused: dict[str, str] = {}

    def add(self, path: str, mask: int) -> bool:
        """Watch what is at `path` now, in place of what was there."""
        identity, old = _identity(path, mask), self._by_path.get(path)
        try:
            number = self._kernel.add(path, mask)
        except OSError as error:
            self.drop(path)
            if error.errno not in _NOT_THERE:
                self.refused[path] = str(error.strerror)
            return False
        if old and old.number != number:
            self.drop(path)
        self.refused.pop(path, None)
        self._by_path[path] = _Watch(number, mask, identity)
        if path not in (paths := self._paths.setdefault(number, [])):
            paths.append(path)
        return True

    def approach(self, paths: Iterable[str], mask: int) -> None:
        """Watch the way to these paths, so that they are seen to come, go and be replaced."""
        paths = list(paths)
        parents = {os.path.dirname(path) for path in paths}
        self._approaches = {above for path in paths for above in ancestors(path)}
        # From the top, so that a folder made meanwhile is either found or announced.
        for folder in sorted(self._approaches):
            if folder in parents:
                self.add(folder, APPEARED | VANISHED | inotify.ONLYDIR | mask)
            elif not self.add(folder, APPEARED | VANISHED | inotify.ONLYDIR):
                self.refused.pop(folder, None)

    def is_approach(self, path: str) -> bool:
        return path in self._approaches

    def drop(self, path: str) -> None:
        self.refused.pop(path, None)
        if not (watch := self._by_path.pop(path, None)):
            return
        if len(paths := self._paths[watch.number]) > 1:
            paths.remove(path)
        else:
            # It keeps its name until the kernel confirms this with IGNORED.
            self._kernel.remove(watch.number)

    def paths(self) -> list[str]:
        return list(self._by_path)

    def read(self) -> list[FileEvent]:
        notices = []
        for number, mask, cookie, name in self._kernel.read():
            if mask & inotify.OVERFLOW:
                notices.append(FileEvent("", "", mask))
            for watched in self._paths.get(number, ()):
                if mask & inotify.UNMOUNT:
                    raise WatchLost(watched)
                path = os.path.join(watched, name) if name else watched
                notices.append(FileEvent(watched, path, mask, cookie))
            for watched in self._paths.pop(number, ()) if mask & inotify.IGNORED else ():
                if (watch := self._by_path.get(watched)) and watch.number == number:
                    del self._by_path[watched]
        return notices

    def check(self) -> None:
        """Raise if a path has come to mean another file with no event. Call when all is quiet."""
        if not self._remounted and time.monotonic() - self._checked < _CHECK_INTERVAL:
            return
        paths = self._by_path.keys() if self._remounted else self._by_path.keys() & self._approaches
        for path in paths:
            watch = self._by_path[path]
            if _identity(path, watch.mask) != watch.identity:
                # An ordinary rename may have happened this very moment.
                if self.wait(0.05):
                    return
                raise WatchLost(path)
        self._remounted, self._checked = False, time.monotonic()

    def problem(self) -> str | None:
        for path, reason in self.refused.items():
            return f"cannot watch {path}: {reason}"
        return None

    def wait(self, seconds: float) -> bool:
        """Whether there is something to read."""
        ready = dict(self._poller.poll(max(0, math.ceil(seconds * 1000))))
        self._remounted |= self._mounts in ready
        if self._bell.fileno() in ready:
            self._bell.clear()
        return self._kernel.fileno() in ready

    def close(self) -> None:
        self._kernel.close()
        self._bell.close()
        os.close(self._mounts)


class LogWatch:
    """Wakes a reader when a log changes."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._stems: tuple[str, ...] = ()
        self._woken = False
        self._watches = PathWatcher()
        self.close = self._watches.close
        self._renew()

    def follow(self, paths: list[Path]) -> None:
        self._paths = paths
        self._renew()

    def _renew(self) -> None:
        """Folders are watched, not files, so that a rotated log's successor is seen."""
        paths = [*self._paths, *(Path(os.path.realpath(path)) for path in self._paths)]
        self._stems = tuple(path.stem for path in paths)
        folders = {str(path.parent) for path in paths}
        for folder in folders:
            self._watches.add(folder, inotify.MODIFY | APPEARED | inotify.MOVED_FROM)
        for folder in set(self._watches.paths()) - folders:
            self._watches.drop(folder)

    def wake(self) -> None:
        self._woken = True
        self._watches.wake()

    def wait(self) -> None:
        deadline = time.monotonic() + LONGEST_WAIT
        # The reader goes by names and looks again anyway, so it survives a lost watch.
        with contextlib.suppress(WatchLost):
            while (left := deadline - time.monotonic()) > 0:
                if self._woken or (self._watches.wait(left) and self._is_news()):
                    self._woken = False
                    return
        self._renew()

    def _is_news(self) -> bool:
        return any(
            not notice.path or os.path.basename(notice.path).startswith(self._stems)
            for notice in self._watches.read()
        )
