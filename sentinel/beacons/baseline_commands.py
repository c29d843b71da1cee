"""Shows and accepts differences from the baseline, with or without the daemon."""

import time
from pathlib import Path

from sentinel.beacons import baseline, own_writes
from sentinel.beacons.baseline import History
from sentinel.beacons.own_writes import OwnWrite, WriteLocks, is_within, resolve_parent
from sentinel.core.store.database import Store
from sentinel.host.snapshots import difference, hashed_snapshot, os_path, path_text
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data
from sentinel.plugin.context import JobInfo


def differences(store: Store) -> Data:
    """By path, how each file differed from its baseline when it was last seen."""
    rows = store.query("SELECT DISTINCT beacon FROM own_writes")
    accepted = {
        (beacon, os_path(mark.path))
        for (beacon,) in rows
        for mark in own_writes.pending(store, beacon).values()
        if mark.act == "accept"
    }
    found = {
        path_text(path): difference(history.baseline.snapshot, history.seen.snapshot)
        for beacon, path, history in baseline.drifted(store)
        if history.baseline and (beacon, path) not in accepted
    }
    return dict(sorted(found.items()))


def _hash_limits(store: Store, path: str) -> dict[tuple[str, str], int]:
    """By beacon and path, the hash size limit of every known path at or below `path`."""
    real, limits = resolve_parent(path), {}
    for each in own_writes.watched_paths(store, real):
        top = each.path if is_within(each.real_path, real) else each.name_for(real)
        # Only a beacon with a baseline hashes.
        if top and each.hash_limit:
            for known in (top, *baseline.paths_below(store, each.beacon, top)):
                limits[each.beacon, known] = each.hash_limit
    return limits


def accept(store: Store, state: Path, path: str, occasion: JobInfo) -> Data:
    """Accept the files as they are now. The beacon then updates its baseline from the records."""
    if not (limits := _hash_limits(store, os_path(path))):
        raise SentinelError(
            f"no integrity beacon watches {path}", hint="beacons.list shows the watched paths"
        )
    locks, marks, accepted = WriteLocks(state), [], {}
    with locks.writing():
        for (beacon, known), limit in sorted(limits.items()):
            history, now = (
                baseline.load(store, beacon, known) or History(),
                hashed_snapshot(known, limit)[0],
            )
            change = difference((history.baseline or history.seen).snapshot, now)
            if change or history.undone:
                name, (jid, cause, *_) = path_text(known), occasion
                marks.append((beacon, OwnWrite(name, "accept", None, now, jid, cause, time.time())))
            if change:
                accepted[path_text(known)] = change
        with store.transaction() as tx:
            own_writes.record(tx, marks)
    locks.signal()
    return accepted
