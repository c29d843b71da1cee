"""A beacon is a pure parser and a thin source. The runtime does everything else."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol

from sentinel.beacons.syslog import Entry
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid
from sentinel.model.events import MAX_TAG_LENGTH
from sentinel.model.names import derive_id, new_id
from sentinel.model.records import EventRecord, Record
from sentinel.model.values import Data

MAX_LINE_BYTES = 64 << 10


class FileRead(NamedTuple):
    """One read of a log file."""

    #: The log's own name, also for a rotation of it.
    path: str
    #: The reader had caught up a moment ago, so these lines have only just been written.
    is_live: bool
    reached_end: bool


class Line(NamedTuple):
    text: str
    #: 26 hex digits that are the same whenever this line of this log is read.
    key: str
    #: Set by a source that knows these without parsing the text.
    entry: Entry | None = None
    logged: float | None = None
    read: FileRead | None = None
    #: Set by a source that knows that any local user could have written it.
    unconfirmed: str | None = None


class Finding(NamedTuple):
    #: What follows the beacon's name in the tag.
    tag: str
    data: Data
    logged: float | None


#: Lines, each with what was found in it.
Parsed = list[tuple[Line, list[Finding]]]


class Parser(Protocol):
    def parse(self, line: Line, now: float) -> list[Finding]: ...

    def memory(self) -> Any:
        """What it must know again after a restart, as JSON-safe values."""


class Reading(NamedTuple):
    lines: list[Line]
    #: Whether the position changed in a way that must be stored even with no findings.
    turned: bool = False
    #: Events that need no parser.
    records: Sequence[Record] = ()
    #: Writes what must commit with them. It is called again if the commit fails.
    store: Callable[[Transaction], None] | None = None
    #: False while it has no baseline yet.
    ready: bool = True


class Source(Protocol):
    def read(self) -> Reading:
        """What is there now, in bounded amounts."""

    def take_losses(self) -> list[Data]:
        """What could not be read since the last call, for a notice each."""

    def wait(self) -> None:
        """Until there may be more, or a short time has passed."""

    def wake(self) -> None: ...

    def position(self) -> Any:
        """Just after the last line read, as JSON-safe values."""

    def describe(self) -> str: ...

    def problem(self) -> str | None:
        """Why it sees nothing, if it can't."""

    def close(self) -> None: ...


class BeaconContext(NamedTuple):
    """Where a beacon runs, for one that stores more than a position."""

    store: Store
    minion: str
    name: str
    #: The minion's private folder.
    state: Path
    #: Whether it is being started again after a failure.
    has_failed: bool = False

    def event(self, ending: str, data: Data) -> EventRecord:
        """The ending may be any text, such as a file's name."""
        tag = f"sentinel/beacon/{self.minion}/{self.name}/{ending}"
        tag = re.sub(r"[\x00-\x1f\x7f]", lambda found: f"%{ord(found[0]):02X}", tag)
        if len(tag) > MAX_TAG_LENGTH:
            tag = f"{tag[: MAX_TAG_LENGTH - 17]}~{derive_id(ending)[:16]}"
        return EventRecord(new_id(), tag, data, time.time())

    def notice(self, what: str, data: Data) -> EventRecord:
        return EventRecord(new_id(), f"sentinel/minion/{self.minion}/{what}", data, time.time())


class Beacon(NamedTuple):
    """Each takes what was stored, or None on the first start."""

    open_parser: Callable[[Any], Parser]
    open_source: Callable[[Any], Source]
    #: In place of both, for a source that makes its own events.
    open_watcher: Callable[[Any, BeaconContext], Source] | None = None


def _reads_no_log(stored: Any) -> NoReturn:
    raise Invalid("this beacon watches files, and reads no log")


def watching(open_watcher: Callable[[Any, BeaconContext], Source]) -> Beacon:
    return Beacon(_reads_no_log, _reads_no_log, open_watcher)
