"""Runs containment actions. The kernel cannot time most of them out, so the undo is stored first.

There is one undo record per subject, however many leases cover it. Each is a file outside the
store: it outlasts a store that is damaged or restored from a copy, and removing it needs no space.
"""

import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import msgspec

from sentinel.core.atomic_write import write_once
from sentinel.core.config.settings import MinionConfig
from sentinel.host.containment.enforcer import (
    PartialFailure,
    RebuildingEnforcer,
    SecondsLeft,
    Wanted,
    lasting,
)
from sentinel.host.local import LocalHost
from sentinel.model.errors import SentinelError, explain
from sentinel.model.names import derive_id
from sentinel.model.values import Data
from sentinel.plugin.containment import ContainmentAction, ReversibleAction

#: Frees the disk space that is reserved for undoing leases.
MakeRoom = Callable[[], object]


class BuiltInAction(ContainmentAction):
    """A containment action that relies on the exact types of its host and its settings."""

    host: LocalHost
    config: MinionConfig


class UndoRecord(msgspec.Struct):
    subject: str
    original: Data


def read_record(path: Path) -> UndoRecord:
    return msgspec.json.decode(path.read_bytes(), type=UndoRecord)


def record_path(folder: Path, kind: str, subject: str) -> Path:
    return folder / f"{kind}.{derive_id(subject)}"


def kinds_with_records(folder: Path) -> set[str]:
    # A name that starts with a dot is a record that is still being written.
    return {path.name.partition(".")[0] for path in folder.glob("[!.]*.*")}


class ReversibleEnforcer(RebuildingEnforcer):
    """The enforcer of one reversible action. It keeps that action's undo records in a folder."""

    def __init__(
        self,
        kind: str,
        action: ReversibleAction,
        folder: Path,
        make_room: MakeRoom,
        check_interval: float = 0,
    ) -> None:
        """`check_interval` spaces out the checks for drift, if each asks another system."""
        self._kind = kind
        self._action = action
        self._folder = folder
        self._make_room = make_room
        self._check_interval = check_interval
        self._last_check = -float("inf")
        self._unrepaired: PartialFailure | None = None

    def check_allowed(self, subject: str) -> None:
        self._action.check_allowed(subject)

    def _path(self, subject: str) -> Path:
        return record_path(self._folder, self._kind, subject)

    def describe(self, subject: str) -> Data:
        if not (path := self._path(subject)).exists():
            return {}
        return self._action.describe(subject, read_record(path).original)

    def _records_without_lease(self, wanted: SecondsLeft) -> list[Path]:
        return sorted({*self._folder.glob(f"{self._kind}.*")} - {*map(self._path, wanted)})

    def _original(self, subject: str, record: Path) -> Data:
        """What `apply` and `find_drift` are given."""
        return read_record(record).original

    def _drift_of(self, subject: str) -> str | None:
        if not (path := self._path(subject)).exists():
            return f"{subject} was not contained"
        return self._action.find_drift(subject, self._original(subject, path))

    def _contain(self, subject: str) -> None:
        if not (path := self._path(subject)).exists():
            record = UndoRecord(subject, self._read_original(subject))
            self._make_room()
            write_once(path, msgspec.json.encode(record))
        self._action.apply(subject, self._original(subject, path))
        self._verify(subject)

    def _read_original(self, subject: str) -> Data:
        return self._action.read_original(subject)

    def _verify(self, subject: str) -> None:
        if drift := self._drift_of(subject):
            raise SentinelError(f"the change did not take effect: {drift}")

    def _retire(self, record: Path) -> None:
        record.unlink()

    def enforce(self, subjects: Collection[str], wanted: Wanted) -> None:
        for subject in lasting(wanted.of(subjects)):
            self._contain(subject)

    def undo(self, subjects: Collection[str], wanted: Wanted) -> None:
        self._make_room()
        self._unrepaired = None
        paths = (self._path(subject) for subject, left in wanted.of(subjects).items() if not left)
        if failures := self._undo_records(filter(Path.exists, paths)):
            # No check for drift runs while a lease is due, so the others are repaired here.
            raise PartialFailure(failures | self._restore(lasting(wanted.all())))

    def repair(self, wanted: Wanted) -> str | None:
        if time.monotonic() - self._last_check < self._check_interval:
            # Otherwise the next attempt would seem to succeed, and no problem would be reported.
            if self._unrepaired:
                raise self._unrepaired.with_traceback(None)
            return None
        self._last_check, self._unrepaired = time.monotonic(), None
        try:
            return super().repair(wanted)
        except PartialFailure as error:
            self._unrepaired = error
            raise

    def rebuild(self, wanted: SecondsLeft) -> None:
        self._make_room()
        failures = self._undo_records(self._records_without_lease(wanted))
        if failures := failures | self._restore(wanted):
            raise PartialFailure(failures)

    def _undo_records(self, paths: Iterable[Path]) -> dict[str, str]:
        """Undo each record, and return the reasons for failure by subject."""
        failures = {}
        for path in paths:
            subject = str(path)
            try:
                subject = (record := read_record(path)).subject
                self._action.undo(subject, record.original)
                self._retire(path)
            except Exception as error:
                failures[subject] = explain(error)
        return failures

    def _restore(self, subjects: Iterable[str]) -> dict[str, str]:
        """Contain again those that have drifted, and return the reasons for failure by subject."""
        failures = {}
        for subject in subjects:
            try:
                if self._drift_of(subject):
                    self._contain(subject)
            except Exception as error:
                failures[subject] = explain(error)
        return failures

    def drift(self, wanted: SecondsLeft) -> str | None:
        if self._records_without_lease(wanted):
            return f"a {self._kind} was contained without a lease"
        return next(filter(None, map(self._drift_of, wanted)), None)
