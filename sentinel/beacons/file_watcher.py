"""Watches paths with inotify, on the caller's own thread. Every file-based beacon uses this."""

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

#: Look this often anyway, for what inotify misses: network file systems and missing folders.
LONGEST_WAIT = 2.0
_CHECK_INTERVAL = 10.0
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

OVERFLOWED = "the kernel's queue of file events overflowed"


class WatchLost(SentinelError):
    def __init__(self, path: str) -> None:
        super().__init__(f"the watch on {path} was lost to a mount, an unmount or a changed link")


class FileEvent(NamedTuple):
    """One inotify event, with full paths."""

    #: The path that the watch was asked for; empty after an overflow.
    watched: str
    #: The affected path: the watched one, or an entry in it.
    path: str
    mask: int
    #: The two events of a move have the same cookie.
    cookie: int = 0


class _Watch(NamedTuple):
    number: int
    mask: int
    identity: tuple[int, int] | None


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders above a path, nearest first."""
    while path != "/":
        path = os.path.dirname(path)
        yield path


def normalise_path(path: str) -> str:
    return "/" + os.path.normpath(path).lstrip("/")


def _identity(path: str, mask: int) -> tuple[int, int] | None:
    try:
        status = os.stat(path, follow_symlinks=not mask & inotify.DONT_FOLLOW)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class PathWatcher:
    """A set of inotify watches by path. It notices when a path comes to mean another file."""

    def __init__(self) -> None:
        self._kernel = Inotify()
        self._wakeup = Wakeup()
        self.wake = self._wakeup.signal
        # The kernel flags this file whenever something is mounted or unmounted.
        self._mounts = os.open("/proc/self/mounts", os.O_RDONLY)
        self._poller = select.poll()
        self._poller.register(self._kernel, select.POLLIN)
        self._poller.register(self._wakeup, select.POLLIN)
        self._poller.register(self._mounts, select.POLLPRI)
        self._by_path: dict[str, _Watch] = {}
        self._paths: dict[int, list[str]] = {}
        self._ancestors: set[str] = set()
        self._remounted = False
        self._last_check = time.monotonic()
        #: The descriptors that ended the last wait.
        self.ready: dict[int, int] = {}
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

    def watch_ancestors(self, paths: Iterable[str], mask: int) -> None:
        """Watch the folders above these paths, to see the paths appear, vanish and be replaced."""
        paths = list(paths)
        parents = {os.path.dirname(path) for path in paths}
        self._ancestors = {above for path in paths for above in ancestors(path)}
        # From the top down, so that a folder made meanwhile is either found or reported.
        for folder in sorted(self._ancestors):
            if folder in parents:
                self.add(folder, APPEARED | VANISHED | inotify.ONLYDIR | mask)
            elif not self.add(folder, APPEARED | VANISHED | inotify.ONLYDIR):
                self.refused.pop(folder, None)

    def is_ancestor(self, path: str) -> bool:
        return path in self._ancestors

    def drop(self, path: str) -> None:
        self.refused.pop(path, None)
        if not (watch := self._by_path.pop(path, None)):
            return
        if len(paths := self._paths[watch.number]) > 1:
            paths.remove(path)
        else:
            # Its path stays in `_paths` until the kernel confirms the removal with IGNORED.
            self._kernel.remove(watch.number)

    def paths(self) -> list[str]:
        return list(self._by_path)

    def read(self) -> list[FileEvent]:
        events = []
        for number, mask, cookie, name in self._kernel.read():
            if mask & inotify.OVERFLOW:
                events.append(FileEvent("", "", mask))
            for watched in self._paths.get(number, ()):
                if mask & inotify.UNMOUNT:
                    raise WatchLost(watched)
                path = os.path.join(watched, name) if name else watched
                events.append(FileEvent(watched, path, mask, cookie))
            for watched in self._paths.pop(number, ()) if mask & inotify.IGNORED else ():
                if (watch := self._by_path.get(watched)) and watch.number == number:
                    del self._by_path[watched]
        return events

    def check(self) -> None:
        """Raise `WatchLost` if a path now means another file. Call it when no event is waiting."""
        if not self._remounted and time.monotonic() - self._last_check < _CHECK_INTERVAL:
            return
        paths = self._by_path.keys() if self._remounted else self._by_path.keys() & self._ancestors
        for path in paths:
            watch = self._by_path[path]
            if _identity(path, watch.mask) != watch.identity:
                # An ordinary rename may have happened this very moment.
                if self.wait(0.05):
                    return
                raise WatchLost(path)
        self._remounted, self._last_check = False, time.monotonic()

    def problem(self) -> str | None:
        return next((f"cannot watch {path}: {why}" for path, why in self.refused.items()), None)

    def also_wait_for(self, fd: int) -> None:
        self._poller.register(fd, select.POLLIN)

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds`, and return whether there are events to read."""
        ready = self.ready = dict(self._poller.poll(max(0, math.ceil(seconds * 1000))))
        self._remounted |= self._mounts in ready
        if self._wakeup.fileno() in ready:
            self._wakeup.clear()
        return self._kernel.fileno() in ready

    def close(self) -> None:
        self._kernel.close()
        self._wakeup.close()
        os.close(self._mounts)


class LogWatch:
    """Wakes a reader when a log changes."""

    def __init__(self, paths: list[Path]) -> None:
        self._woken = False
        self._other_fd = -1
        self._watches = PathWatcher()
        self.close = self._watches.close
        self._grown: set[Path] = set()
        self._all_due = 0.0
        self.follow(paths)

    def follow(self, logs: list[Path]) -> None:
        """Folders are watched, not files, so that a rotated log's successor is seen."""
        self._logs = logs
        #: By each path that an event may have, the logs that it means.
        self._by_name: dict[str, list[Path]] = {}
        for log in logs:
            for name in {str(log), os.path.realpath(log)}:
                self._by_name.setdefault(name, []).append(log)
        self._all_due, paths = 0.0, list(map(Path, self._by_name))
        self._stems = tuple(path.stem for path in paths)
        folders = {str(path.parent) for path in paths}
        for folder in folders:
            self._watches.add(folder, inotify.MODIFY | APPEARED | inotify.MOVED_FROM)
        for folder in set(self._watches.paths()) - folders:
            self._watches.drop(folder)

    def wake_when_readable(self, fd: int) -> None:
        self._other_fd = fd
        self._watches.also_wait_for(fd)

    def wake(self) -> None:
        self._woken = True
        self._watches.wake()

    def wait(self) -> None:
        deadline = time.monotonic() + LONGEST_WAIT
        # The reader opens logs by name and polls anyway, so it survives a lost watch.
        with contextlib.suppress(WatchLost):
            while (remaining := deadline - time.monotonic()) > 0:
                is_due = self._woken or (self._watches.wait(remaining) and self._concerns_a_log())
                if is_due or self._other_fd in self._watches.ready:
                    self._woken = False
                    return
        self.follow(self._logs)

    def take_grown(self) -> set[Path] | None:
        """The logs that were written to since the last call. None if all must be looked at."""
        try:
            self._concerns_a_log()
        except WatchLost:
            self.follow(self._logs)
        grown, self._grown = self._grown, set()
        if time.monotonic() < self._all_due:
            return grown
        self._all_due = time.monotonic() + LONGEST_WAIT
        return None

    def _concerns_a_log(self) -> bool:
        is_concerned = False
        for event in self._watches.read():
            if event.mask == inotify.MODIFY and event.path in self._by_name:
                self._grown.update(self._by_name[event.path])
                is_concerned = True
            elif not event.path or os.path.basename(event.path).startswith(self._stems):
                self._all_due, is_concerned = 0.0, True
        return is_concerned
