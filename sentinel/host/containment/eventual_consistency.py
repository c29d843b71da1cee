"""Reversible containment on a system whose reads lag behind its writes, as AWS's do.

A read there proves nothing for a while after a write. So a write that the system has accepted
counts as done, and an undo record is kept after its undo, until a late read confirms that.
"""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from sentinel.core.atomic_write import replace_file
from sentinel.host.containment.enforcer import SecondsLeft
from sentinel.host.containment.reversible import ReversibleEnforcer, UndoRecord, read_record
from sentinel.model.values import Data
from sentinel.plugin.containment import EventuallyConsistentAction

#: Follows the kind in the name of a record whose undo is not yet confirmed.
UNCONFIRMED = "-unconfirmed"


class EventuallyConsistentEnforcer(ReversibleEnforcer):
    def __init__(
        self,
        kind: str,
        action: EventuallyConsistentAction,
        folder: Path,
        make_room: Callable[[], object],
    ) -> None:
        super().__init__(kind, action, folder, make_room)
        self._lagging = action

    def _unconfirmed(self, record: Path) -> Path:
        return record.with_name(f"{self._kind}{UNCONFIRMED}{record.suffix}")

    def _original(self, subject: str) -> Data:
        found, earlier = self._action.read_original(subject), self._unconfirmed(self._path(subject))
        if not earlier.exists():
            return found
        return self._lagging.original_after_undo(found, read_record(earlier).original)

    def _contain(self, subject: str) -> None:
        if (path := self._path(subject)).exists():
            original = read_record(path).original
            if (now := self._lagging.with_new_parts(subject, original)) != original:
                replace_file(path, msgspec.json.encode(UndoRecord(subject, now)))
        super()._contain(subject)

    def _verify(self, subject: str) -> None:
        """Not now: the next look for drift does."""

    def _retire(self, record: Path) -> None:
        record.touch()
        record.replace(self._unconfirmed(record))

    def drift(self, wanted: SecondsLeft) -> str | None:
        for path in self._folder.glob(f"{self._kind}{UNCONFIRMED}.*"):
            if abs(time.time() - path.stat().st_mtime) < self._lagging.read_lag:
                continue
            record = read_record(path)
            in_use = self._path(record.subject)
            if not in_use.exists() and self._lagging.is_still_contained(
                record.subject, record.original
            ):
                path.replace(in_use)  # With no lease, it is undone again.
            else:
                path.unlink()
        return super().drift(wanted)
