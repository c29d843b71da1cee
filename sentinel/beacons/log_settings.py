"""The settings with which any log beacon says where its log is, and the source that they open."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from sentinel.core.targeting import any_glob_matcher
from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import Data
from sentinel.plugin.beacons import Reading, Source

if TYPE_CHECKING:
    from sentinel.beacons.journal import JournalSource
    from sentinel.beacons.tail import GlobSource

#: Listing the containers reads a file for each.
_CONTAINERS_INTERVAL = 5.0


class LogSettings(msgspec.Struct, kw_only=True):
    #: Paths or globs.
    file: list[AbsolutePath] = []
    #: Globs of containers' names.
    container: list[str] = []

    def log_patterns(self) -> list[str]:
        """The paths and globs of its files, and of the logs that its containers have now."""
        logs = [os.path.normpath(path) for path in self.file]
        if self.container:
            from sentinel.beacons.containers import all_containers

            is_wanted = any_glob_matcher(self.container)
            logs += [each.log for each in all_containers() if each.log and is_wanted(each.name)]
        return logs

    def open_files(self, stored: Any) -> Source:
        from sentinel.beacons import tail

        if len(self.file) == 1 and not self.container:
            return tail.open_log(self.file[0], stored)
        return self.open_all_files(stored)

    def open_all_files(
        self, stored: Any, is_recent: Callable[[str], bool | None] | None = None
    ) -> "GlobSource":
        """With `is_recent`, a log that has no position is read from its recent lines on."""
        from sentinel.beacons.tail import GlobSource

        patterns, listed = self.log_patterns(), time.monotonic()

        def current_patterns() -> list[str]:
            nonlocal patterns, listed
            if self.container and time.monotonic() - listed > _CONTAINERS_INTERVAL:
                patterns, listed = self.log_patterns(), time.monotonic()
            return patterns

        names = [*map(os.path.normpath, self.file), *(f"container {c}" for c in self.container)]
        return GlobSource(names, stored, current_patterns, is_recent)


class FilesAndJournal:
    """Reads both. Its position has the keys of both, so either may be added or dropped later."""

    def __init__(self, files: "GlobSource", journal: "JournalSource") -> None:
        self._files, self._journal = files, journal
        self.description = f"{files.description}, {journal.description}"
        self.losses: list[Data] = files.losses
        self.losses += journal.losses
        journal.losses = self.losses
        files.wake_when_readable(journal.fileno())
        self.wait, self.wake = files.wait, files.wake

    def read(self) -> Reading:
        from_files = self._files.read()
        return from_files._replace(lines=[*from_files.lines, *self._journal.read().lines])

    def position(self) -> Any:
        return self._files.position() | self._journal.position()

    def problem(self) -> str | None:
        return self._files.problem() or self._journal.problem()

    def close(self) -> None:
        self._files.close()
        self._journal.close()
