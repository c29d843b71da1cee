"""Containment that the kernel cannot time out, so how to undo it is written down first.

There is one undo record per subject, however many leases cover it. Each is a file outside the
store: it outlasts a store that is damaged or put back to a copy, and removing it needs no space.
"""

from collections.abc import Callable
from pathlib import Path

import msgspec

from sentinel.core.atomic_write import write_once
from sentinel.host.containment.enforcer import Unfinished, Wanted
from sentinel.model.errors import SentinelError, explain
from sentinel.model.names import derive_id
from sentinel.model.values import Data
from sentinel.plugin.proxy import ReversibleAction


class Record(msgspec.Struct):
    subject: str
    original: Data


def read_record(path: Path) -> Record:
    return msgspec.json.decode(path.read_bytes(), type=Record)


class ReversibleEnforcer:
    def __init__(
        self, kind: str, measure: ReversibleAction, folder: Path, make_room: Callable[[], object]
    ) -> None:
        self._kind = kind
        self._measure = measure
        self._folder = folder
        self._make_room = make_room
        self.vet = measure.vet

    def _path(self, subject: str) -> Path:
        return self._folder / f"{self._kind}.{derive_id(subject)}"

    def _unwanted(self, wanted: Wanted) -> list[Path]:
        return sorted({*self._folder.glob(f"{self._kind}.*")} - {*map(self._path, wanted)})

    def _flaw(self, subject: str) -> str | None:
        if not (path := self._path(subject)).exists():
            return f"{subject} was not contained"
        return self._measure.flaw(subject, read_record(path).original)

    def _contain(self, subject: str) -> None:
        if not (path := self._path(subject)).exists():
            write_once(path, msgspec.json.encode(Record(subject, self._original(subject))))
        self._measure.apply(subject, read_record(path).original)
        self._verify(subject)

    def _original(self, subject: str) -> Data:
        return self._measure.original(subject)

    def _verify(self, subject: str) -> None:
        if flaw := self._flaw(subject):
            raise SentinelError(f"the change did not take: {flaw}")

    def _retire(self, record: Path) -> None:
        record.unlink()

    def enforce(self, subject: str, seconds: float, everything: Callable[[], Wanted]) -> None:
        self._contain(subject)

    def rebuild(self, wanted: Wanted) -> None:
        self._make_room()
        failures = {}
        for path in self._unwanted(wanted):
            subject = str(path)
            try:
                subject = (record := read_record(path)).subject
                self._measure.undo(subject, record.original)
                self._retire(path)
            except Exception as error:
                failures[subject] = explain(error)
        for subject in wanted:
            try:
                if self._flaw(subject):
                    self._contain(subject)
            except Exception as error:
                failures[subject] = explain(error)
        if failures:
            raise Unfinished(failures)

    def drift(self, wanted: Wanted) -> str | None:
        if self._unwanted(wanted):
            return f"a {self._kind} was contained without a lease"
        return next(filter(None, map(self._flaw, wanted)), None)
