"""Decides when a path that stirred is worth a look, so that one save gives one event."""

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


def is_scratch(path: str) -> bool:
    return bool(_SCRATCH.fullmatch(os.path.basename(path)))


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
    patience: float = _FINISHED


class Debouncer:
    def __init__(self) -> None:
        self._visits: dict[str, PendingPath] = {}

    def __len__(self) -> int:
        return len(self._visits)

    def __contains__(self, path: str) -> bool:
        return path in self._visits

    def note(self, path: str, mask: int, now: float) -> None:
        if not (visit := self._visits.get(path)):
            visit = self._visits[path] = PendingPath(path, now)
            visit.is_new = bool(mask & CREATE)
        visit.deep |= bool(mask & (APPEARED | VANISHED))
        visit.appeared |= bool(mask & APPEARED)
        if mask & VANISHED:
            visit.patience = _DELETED if mask & DELETE else _MOVED_AWAY
        elif mask & MODIFY or (mask & CREATE and not mask & ISDIR and not os.path.islink(path)):
            visit.patience = _STILL_OPEN
        elif mask & (CLOSE_WRITE | APPEARED):
            visit.patience = _NEW if visit.is_new else _FINISHED
        if mask & VANISHED:
            visit.scratch_until = 0.0
        elif mask & APPEARED and is_scratch(path):
            life = _BACKUP_LIFE if path.endswith("~") else _SCRATCH_LIFE
            visit.scratch_until = min(now + life, visit.since + LONGEST_HOLD)
        visit.due = visit.scratch_until or min(now + visit.patience, visit.since + LONGEST_DELAY)

    def is_being_saved(self, path: str) -> bool:
        """Whether an editor's backup of it has appeared, and has not yet gone or settled."""
        backup = self._visits.get(f"{path}~")
        return bool(backup and backup.appeared)

    def again(self, visit: PendingPath, due: float) -> None:
        """If the path has stirred since, that decides when."""
        if newer := self._visits.get(visit.path):
            newer.since = min(newer.since, visit.since)
            newer.appeared |= visit.appeared
            newer.deep |= visit.deep
            newer.was_retried |= visit.was_retried
        else:
            self._visits[visit.path], visit.due = visit, due

    def due(self, now: float) -> list[str]:
        return [path for path, visit in self._visits.items() if visit.due <= now]

    def take(self, path: str) -> PendingPath:
        return self._visits.pop(path)

    def next_due(self, otherwise: float) -> float:
        return min((visit.due for visit in self._visits.values()), default=otherwise)
