"""Delays the inspection of a path until its file events stop, so that one save gives one event."""

import os
import re
from dataclasses import dataclass

from sentinel.beacons.inotify import APPEARED, CLOSE_WRITE, CREATE, DELETE, ISDIR, MODIFY, VANISHED

#: Seconds of quiet to wait for, after each kind of event.
_FINISHED, _NEW, _DELETED, _MOVED_AWAY, _STILL_OPEN = 0.002, 0.025, 0.025, 0.25, 0.25
#: A file that is never quiet is looked at all the same.
LONGEST_DELAY = 0.5
#: Editors and package managers make these in passing. One that stays is reported like any other.
_SCRATCH = re.compile(r".*(~|\.tmp|\.sw(px|[a-z])|\.dpkg-(new|tmp)|;[0-9a-f]{8})|4913|sed\w{6}")
_SCRATCH_LIFE = 2.0
#: An editor keeps the old version as `NAME~` while it saves, which a busy disk can make slow.
_BACKUP_LIFE = 5.0
#: No wait is longer than this, whatever happens to the path meanwhile.
LONGEST_HOLD = 10.0


@dataclass(slots=True, eq=False)
class PendingPath:
    """A path that is waiting to be inspected. Times are monotonic."""

    path: str
    since: float
    #: Whether everything below it must be inspected too.
    deep: bool = False
    due: float = 0.0
    #: Whether something took the name, however briefly.
    appeared: bool = False
    is_new: bool = False
    was_empty: bool = False
    was_retried: bool = False
    #: For a file that has just appeared under a scratch name: when it counts as staying.
    scratch_until: float = 0.0
    #: How many seconds of quiet to wait for.
    quiet_time: float = _FINISHED


class Debouncer(dict[str, PendingPath]):
    """The paths that have had file events, each with the time when it is due."""

    def add_event(self, path: str, mask: int, now: float) -> None:
        if not (pending := self.get(path)):
            pending = self[path] = PendingPath(path, now)
            pending.is_new = bool(mask & CREATE)
        pending.deep |= bool(mask & (APPEARED | VANISHED))
        pending.appeared |= bool(mask & APPEARED)
        if mask & VANISHED:
            pending.quiet_time = _DELETED if mask & DELETE else _MOVED_AWAY
        elif mask & MODIFY or (mask & CREATE and not mask & ISDIR and not os.path.islink(path)):
            pending.quiet_time = _STILL_OPEN
        elif mask & (CLOSE_WRITE | APPEARED):
            pending.quiet_time = _NEW if pending.is_new else _FINISHED
        if mask & VANISHED:
            pending.scratch_until = 0.0
        elif mask & APPEARED and _SCRATCH.fullmatch(os.path.basename(path)):
            life = _BACKUP_LIFE if path.endswith("~") else _SCRATCH_LIFE
            pending.scratch_until = min(now + life, pending.since + LONGEST_HOLD)
        quiet_at = min(now + pending.quiet_time, pending.since + LONGEST_DELAY)
        pending.due = pending.scratch_until or quiet_at

    def is_being_saved(self, path: str) -> bool:
        """Whether an editor's backup of it has appeared, and has not yet gone or settled."""
        backup = self.get(f"{path}~")
        return bool(backup and backup.appeared)

    def postpone(self, pending: PendingPath, due: float) -> None:
        """Put a path back. If it has had another event meanwhile, that one sets the time."""
        if newer := self.get(pending.path):
            newer.since = min(newer.since, pending.since)
            newer.appeared |= pending.appeared
            newer.deep |= pending.deep
            newer.was_retried |= pending.was_retried
        else:
            pending.due = due
            self[pending.path] = pending

    def due(self, now: float) -> list[str]:
        return [path for path, pending in self.items() if pending.due <= now]

    def next_due(self, otherwise: float) -> float:
        return min((pending.due for pending in self.values()), default=otherwise)
