"""The record of Sentinel's own writes to watched paths, shared by every process on a minion.

A writer holds a lock while it inspects a path, changes it and stores an `OwnWrite`. A beacon first
inspects the path, and then reads the records under that lock. If there is none for the path, then
someone else made the change.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from sentinel.core.files import opened, private_dir
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Transaction
from sentinel.host.snapshots import Snapshot
from sentinel.host.write_observer import Act, Containing
from sentinel.model.events import Cause
from sentinel.model.values import os_path, path_text

#: After this long, the lock's holder is taken to be stuck. At worst, a write is then reported.
_LOCK_TIMEOUT = 10.0


class OwnWrite(msgspec.Struct, frozen=True, array_like=True):
    """The record of one write by Sentinel, kept until the beacon has read it."""

    path: str
    act: Act | Containing | Literal["accept"]
    #: What the writer found, which a beacon may not have had time to see.
    before: Snapshot | None
    #: The intended result. It is never read back from the disk, which others may have changed.
    after: Snapshot | None
    jid: str | None
    cause: Cause
    time: float


class Watched(NamedTuple):
    """A path that a beacon has asked to get `OwnWrite` records for."""

    beacon: str
    path: str
    real_path: str
    hash_limit: int

    def name_for(self, real_path: str) -> str | None:
        """The beacon's own name for a real path; None if the path is outside this one."""
        if not is_within(real_path, self.real_path):
            return None
        return self.path.rstrip("/") + real_path[len(self.real_path.rstrip("/")) :] or "/"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def resolve_parent(path: str) -> str:
    """Resolve every link in the path except its last part."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def subscribe(tx: Transaction, beacon: str, real_paths: Mapping[str, str], hash_limit: int) -> None:
    tx.execute("DELETE FROM watched_paths WHERE beacon = ?", beacon)
    rows = [
        (beacon, path_text(path), path_text(real), min(hash_limit, 1 << 62))
        for path, real in real_paths.items()
    ]
    tx.execute_many("INSERT INTO watched_paths VALUES (?, ?, ?, ?)", rows)
    if not rows:
        tx.execute("DELETE FROM own_writes WHERE beacon = ?", beacon)


def is_subscribed(db: Reader, beacon: str) -> bool:
    return bool(db.query("SELECT 1 FROM watched_paths WHERE beacon = ? LIMIT 1", beacon))


def watched_paths(db: Reader, real_path: str) -> list[Watched]:
    """The watched paths that contain this one, or lie inside it."""
    rows = db.query(
        "SELECT * FROM watched_paths WHERE INSTR(?1, RTRIM(real_path, '/') || '/') = 1 "
        "OR INSTR(real_path, ?1) = 1",
        path_text(real_path).rstrip("/") + "/",
    )
    return [Watched(name, os_path(path), os_path(real), limit) for name, path, real, limit in rows]


def record(tx: Transaction, writes: list[tuple[str, OwnWrite]]) -> None:
    rows = [(beacon, msgspec.msgpack.encode(write)) for beacon, write in writes]
    tx.execute_many("INSERT INTO own_writes (beacon, mark) VALUES (?, ?)", rows)


def pending(db: Reader, beacon: str, limit: int = -1) -> dict[int, OwnWrite]:
    sql = "SELECT seq, mark FROM own_writes WHERE beacon = ? ORDER BY seq LIMIT ?"
    rows = db.query(sql, beacon, limit)
    return {seq: msgspec.msgpack.decode(write, type=OwnWrite) for seq, write in rows}


def clear(tx: Transaction, beacon: str, writes: Mapping[int, OwnWrite]) -> None:
    if writes:
        tx.execute("DELETE FROM own_writes WHERE beacon = ? AND seq <= ?", beacon, max(writes))


def _try_lock(fd: int, operation: int) -> bool:
    try:
        fcntl.flock(fd, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _hold_lock(folder: Path, operation: int) -> Iterator[None]:
    with opened(folder, os.O_RDONLY) as fd:
        began = time.monotonic()
        while not _try_lock(fd, operation) and (waited := time.monotonic() - began) < _LOCK_TIMEOUT:
            time.sleep(min(0.02, 0.0002 + waited / 8))
        yield


class WriteLocks:
    """The locks between writers and beacons. They lock folders, so they need no disk space."""

    def __init__(self, state: Path) -> None:
        #: Beacons watch this folder, to learn of a record that comes with no change to a file.
        self.folder = state / "own_writes"
        self._drafts = private_dir(self.folder / "drafts")

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return _hold_lock(self.folder, fcntl.LOCK_EX)

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return _hold_lock(self.folder, fcntl.LOCK_SH)

    def drafting(self) -> contextlib.AbstractContextManager[None]:
        return _hold_lock(self._drafts, fcntl.LOCK_SH)

    def is_drafting(self) -> bool:
        """Whether Sentinel is writing a temporary file. The name alone is no proof of that."""
        with opened(self._drafts, os.O_RDONLY) as fd:
            return not _try_lock(fd, fcntl.LOCK_EX)

    def signal(self) -> None:
        os.utime(self.folder)
