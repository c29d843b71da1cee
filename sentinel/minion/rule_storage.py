"""What a minion's rules remember: windows, the events in them, and budgets spent."""

import time
from collections.abc import Sequence

import msgspec

from sentinel.core.spool import Spool
from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.core.store.database import Transaction
from sentinel.model.events import Event
from sentinel.model.rule_set import Allowance
from sentinel.reactor.window_store import StoredMemory

MAX_ROWS = 100_000
#: A backlog is judged as it happened, so an event outlasts its window by this much.
_GRACE = 600


class OwnMemory(StoredMemory):
    def __init__(self, db: Reader) -> None:
        super().__init__(db)
        self._seen: dict[str, tuple[Event, float]] = {}

    def note(self, event: Event, lifetime: float) -> None:
        self._seen[event.id] = event, time.time() + lifetime + _GRACE

    def events(self, ids: Sequence[str]) -> list[Event]:
        rows = query_among(self._db, "SELECT id, body FROM sightings WHERE id IN", ids)
        found = {id: msgspec.msgpack.decode(body, type=Event) for id, body in rows}
        found |= {id: self._seen[id][0] for id in ids if id in self._seen}
        return [found[id] for id in ids if id in found]

    def write(self, tx: Transaction) -> None:
        super().write(tx)
        rows = [(id, until, msgspec.msgpack.encode(e)) for id, (e, until) in self._seen.items()]
        tx.execute_many("INSERT OR REPLACE INTO sightings VALUES (?, ?, ?)", rows)


def spend(tx: Transaction, allowances: Sequence[Allowance]) -> bool:
    """False, with nothing spent, if any of them is used up."""
    now, sql = time.time(), "SELECT COUNT(*) FROM spending WHERE budget = ? AND until > ?"
    if any(scalar(tx, sql, each.key, now) >= each.actions for each in allowances):
        return False
    rows = [(each.key, now + each.per) for each in allowances]
    tx.execute_many("INSERT INTO spending VALUES (?, ?)", rows)
    return True


def prune(tx: Transaction, spool: Spool) -> None:
    tx.execute("DELETE FROM spending WHERE until < ?", now := time.time())
    for table in ("windows", "sightings"):
        tx.execute(f"DELETE FROM {table} WHERE expires < ?", now)
        stalest = f"SELECT rowid FROM {table} ORDER BY expires DESC LIMIT -1 OFFSET {MAX_ROWS}"
        if count := tx.execute(f"DELETE FROM {table} WHERE rowid IN ({stalest})"):
            spool.notice(tx, "rule/evicted", {table: count})
