"""Windows in the store: on disk rather than in memory, so they survive and can be many."""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec

from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.events import Event, master_event
from sentinel.model.values import to_json
from sentinel.reactor.correlation import Slot
from sentinel.reactor.windows import Window

#: An idle window is kept this much longer than its rule needs, for a minion that is away.
BACKLOG_GRACE = 86400
_DUE_AT_ONCE = 500

_decode = msgspec.json.Decoder(Window).decode


class _Kept(NamedTuple):
    window: Window
    lifetime: float
    due: float | None


class StoredMemory:
    """Gathers the changes of one batch of events, to be committed with its cursor and jobs."""

    def __init__(self, db: Reader) -> None:
        self._db = db
        self._changed: dict[Slot, _Kept] = {}

    def window(self, slot: Slot) -> Window:
        if slot in self._changed:
            return self._changed[slot].window
        stored = scalar(self._db, "SELECT state FROM windows WHERE rule = ? AND key = ?", *slot)
        return _decode(stored) if stored else Window()

    def keep(self, slot: Slot, window: Window, lifetime: float, due: float | None = None) -> None:
        self._changed[slot] = _Kept(window, lifetime, due)
        if due is not None:
            self.soonest = min(self.soonest, due)

    @cached_property
    def soonest(self) -> float:
        sql = "SELECT MIN(due) FROM windows WHERE due IS NOT NULL"
        return float(scalar(self._db, sql, default=math.inf))

    def due(self, now: float) -> list[tuple[Slot, float]]:
        if now < self.soonest:
            return []
        sql = "SELECT rule, key, due FROM windows WHERE due IS NOT NULL ORDER BY due LIMIT ?"
        rows = self._db.query(sql, _DUE_AT_ONCE + len(self._changed))
        dues = {(rule, key): due for rule, key, due in rows}
        dues |= {slot: kept.due for slot, kept in self._changed.items()}
        waiting = sorted((due, slot) for slot, due in dues.items() if due is not None)
        self.soonest = next((due for due, _ in waiting if due > now), now if waiting else math.inf)
        return [(slot, due) for due, slot in waiting if due <= now]

    def events(self, ids: Sequence[str]) -> list[Event]:
        return log.by_id(self._db, ids)

    def write(self, tx: Transaction) -> None:
        now = time.time()
        tx.insert_many(
            "windows",
            "rule, key, expires, state, due",
            [
                (*slot, now + lifetime + BACKLOG_GRACE, to_json(window), due)
                for slot, (window, lifetime, due) in self._changed.items()
            ],
            "ON CONFLICT (rule, key) DO UPDATE "
            "SET expires = excluded.expires, state = excluded.state, due = excluded.due",
        )


def postpone(tx: Transaction, seconds: float, earliest: float) -> None:
    """For the time that nobody was listening."""
    tx.execute("UPDATE windows SET due = due + ? WHERE due IS NOT NULL", seconds)
    tx.execute("UPDATE windows SET due = ? WHERE due < ?", earliest, earliest)


def prune(store: Store, max_keys: int) -> None:
    """Forget idle windows, and the stalest of any rule that has too many."""
    idle, now = "FROM windows WHERE expires < ? AND (due IS NULL OR due < ?)", time.time()
    if store.query(f"SELECT 1 {idle} LIMIT 1", now, now - 30 * BACKLOG_GRACE):
        with store.transaction() as tx:
            tx.execute(f"DELETE {idle}", now, now - 30 * BACKLOG_GRACE)
    crowded = "SELECT rule, COUNT(*) FROM windows GROUP BY rule HAVING COUNT(*) > ?"
    for rule, count in store.query(crowded, max_keys):
        with store.transaction() as tx:
            tx.execute(
                "DELETE FROM windows WHERE rule = ? AND key IN "
                "(SELECT key FROM windows WHERE rule = ? ORDER BY expires LIMIT ?)",
                rule,
                rule,
                count - max_keys,
            )
            data = {"rule": rule, "windows": count - max_keys, "reason": "reactor_max_keys"}
            log.append(tx, master_event(f"sentinel/rule/{rule}/evicted", data))
