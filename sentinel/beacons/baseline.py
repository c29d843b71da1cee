"""The stored baseline of each path that an integrity beacon watches, and accepting changes."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from sentinel.beacons import own_writes
from sentinel.beacons.own_writes import OwnWrite, WriteLocks, is_within, resolve_parent
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.host.snapshots import Snapshot, difference, hashed_snapshot
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data, os_path, path_text
from sentinel.plugin.context import JobInfo

_SELECT_PATHS = "SELECT folder, name FROM integrity_files WHERE beacon = ?"
_FROM_ONE_PATH = "FROM integrity_files WHERE beacon = ? AND folder = ? AND name = ?"
#: The values of the column `drifted`. A deleted path keeps its row only to count repeat changes.
_MATCHES, _DRIFTED, _GONE = 0, 1, -1


class Version(msgspec.Struct, frozen=True, array_like=True):
    """A path's state at one moment."""

    #: None if nothing was there.
    snapshot: Snapshot | None = None
    #: Compressed; only for what may be quoted in a diff.
    text: bytes | None = None


class History(msgspec.Struct, frozen=True, array_like=True):
    """What is stored about one path: its last seen state, and what it should be."""

    seen: Version = Version()
    #: The state that the path should have, if that is not the state that was seen.
    baseline: Version | None = None
    package: str | None = None
    #: When it was last repaired; 0 if it has changed since.
    repaired: float = 0
    #: The recent times at which a repair was undone.
    undone: list[float] = []
    alerted: bool = False


_decode = msgspec.msgpack.Decoder(History).decode


def _key(path: str) -> tuple[str, str]:
    return os.path.split(path_text(path))


def load(db: Reader, beacon: str, path: str) -> History | None:
    packed = scalar(db, f"SELECT history {_FROM_ONE_PATH}", beacon, *_key(path))
    return _decode(packed) if packed else None


def names_in(db: Reader, beacon: str, folder: str) -> list[str]:
    sql = "SELECT name FROM integrity_files WHERE beacon = ? AND folder = ? AND name != ''"
    return [os_path(name) for (name,) in db.query(sql, beacon, path_text(folder))]


def count(db: Reader, beacon: str) -> int:
    return int(scalar(db, "SELECT COUNT(*) FROM integrity_files WHERE beacon = ?", beacon))


def save(tx: Transaction, beacon: str, histories: Mapping[str, History]) -> int:
    """Store the histories. Returns how many paths were dropped, with nothing left to remember."""
    rows, forgotten = [], 0
    for path, history in histories.items():
        if history.seen.snapshot or history.baseline or history.repaired:
            state = _DRIFTED if history.baseline else _MATCHES if history.seen.snapshot else _GONE
            rows.append((beacon, *_key(path), state, msgspec.msgpack.encode(history)))
        else:
            forgotten += tx.execute(f"DELETE {_FROM_ONE_PATH}", beacon, *_key(path))
    tx.execute_many("INSERT OR REPLACE INTO integrity_files VALUES (?, ?, ?, ?, ?)", rows)
    return forgotten


def prune(tx: Transaction, beacon: str, oldest: float) -> None:
    sql = "SELECT folder, name, history FROM integrity_files WHERE beacon = ? AND drifted = ?"
    for folder, name, packed in tx.query(sql, beacon, _GONE):
        if _decode(packed).repaired < oldest:
            tx.execute(f"DELETE {_FROM_ONE_PATH}", beacon, folder, name)


def keep_only(tx: Transaction, beacon: str, is_kept: Callable[[str], bool]) -> None:
    for key in tx.query(_SELECT_PATHS, beacon):
        if not is_kept(os_path(os.path.join(*key))):
            tx.execute(f"DELETE {_FROM_ONE_PATH}", beacon, *key)


def forget(tx: Transaction, beacon: str) -> None:
    tx.execute("DELETE FROM integrity_files WHERE beacon = ?", beacon)


def _paths_below(db: Reader, beacon: str, folder: str) -> list[str]:
    prefix = path_text(folder).rstrip("/") + "/"
    rows = db.query(f"{_SELECT_PATHS} AND INSTR(folder || '/', ?) = 1", beacon, prefix)
    return [os_path(os.path.join(*key)) for key in rows]


def differences(store: Store) -> Data:
    """By path, how each file differed from its baseline when it was last seen."""
    rows = store.query("SELECT DISTINCT beacon FROM own_writes")
    accepted = {
        (beacon, os_path(write.path))
        for (beacon,) in rows
        for write in own_writes.pending(store, beacon).values()
        if write.act == "accept"
    }
    sql = "SELECT beacon, folder, name, history FROM integrity_files WHERE drifted = ?"
    changes = {}
    for beacon, folder, name, packed in store.query(sql, _DRIFTED):
        path, history = os_path(os.path.join(folder, name)), _decode(packed)
        if history.baseline and (beacon, path) not in accepted:
            changes[path_text(path)] = difference(history.baseline.snapshot, history.seen.snapshot)
    return dict(sorted(changes.items()))


def _hash_limits(store: Store, path: str) -> dict[tuple[str, str], int]:
    """By beacon and path, the hash size limit of every known path at or below `path`."""
    real, limits = resolve_parent(path), {}
    for each in own_writes.watched_paths(store, real):
        top = each.path if is_within(each.real_path, real) else each.name_for(real)
        # Only a beacon with a baseline hashes.
        if top and each.hash_limit:
            for known_path in (top, *_paths_below(store, each.beacon, top)):
                limits[each.beacon, known_path] = each.hash_limit
    return limits


def accept(store: Store, state: Path, path: str, job_info: JobInfo) -> Data:
    """Accept the files as they are now. The beacon then updates its baseline from the records."""
    if not (limits := _hash_limits(store, os_path(path))):
        raise SentinelError(
            f"no integrity beacon watches {path}", hint="beacons.list shows the watched paths"
        )
    locks, writes, accepted = WriteLocks(state), [], {}
    with locks.writing():
        for (beacon, known_path), limit in sorted(limits.items()):
            history = load(store, beacon, known_path) or History()
            current = hashed_snapshot(known_path, limit)[0]
            change = difference((history.baseline or history.seen).snapshot, current)
            if change or history.undone:
                name, (jid, cause, *_) = path_text(known_path), job_info
                write = OwnWrite(name, "accept", None, current, jid, cause, time.time())
                writes.append((beacon, write))
            if change:
                accepted[path_text(known_path)] = change
        with store.transaction() as tx:
            own_writes.record(tx, writes)
    locks.signal()
    return accepted
