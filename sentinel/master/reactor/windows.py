"""The rules' windows on the master, whose events are read back from the event log."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from sentinel.control.eventlog import log
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.model.events import Event
from sentinel.model.values import normalise
from sentinel.reactor.window_store import BACKLOG_GRACE, StoredMemory

_EVICTED_AT_ONCE = 500


class LogBackedMemory(StoredMemory):
    def __init__(self, db: Reader, page: Sequence[Event] = ()) -> None:
        """The events of the `page` that is being judged need not be read again."""
        super().__init__(db)
        self._page = {event.id: event for event in page}

    def events(self, ids: Sequence[str]) -> list[Event]:
        # Copies, since a template can change what it is given.
        at_hand = (self._page[id] for id in ids if id in self._page)
        found = {each.id: replace(each, data=normalise(each.data, -8)) for each in at_hand}
        earlier = log.by_id(self._db, [id for id in ids if id not in found])
        found |= {each.id: each for each in earlier}
        return [found[id] for id in ids if id in found]


def postpone(tx: Transaction, seconds: float, earliest: float) -> None:
    """Move the deadlines of `absent` rules by the time that the master was down."""
    tx.execute("UPDATE windows SET due = due + ? WHERE due IS NOT NULL", seconds)
    tx.execute("UPDATE windows SET due = ? WHERE due < ?", earliest, earliest)


def prune(store: Store, max_keys: int) -> None:
    """Forget idle windows, and the stalest of any rule that has too many."""
    idle, now = "expires < ? AND (due IS NULL OR due < ?)", time.time()
    delete_in_batches(store, "windows", "rule, key", idle, now, now - 30 * BACKLOG_GRACE)
    crowded = "SELECT rule, COUNT(*) FROM windows GROUP BY rule HAVING COUNT(*) > ?"
    for rule, count in store.query(crowded, max_keys):
        stalest = "SELECT key, expires FROM windows WHERE rule = ? ORDER BY expires LIMIT ?"
        found = store.query(stalest, rule, count - max_keys)
        for start in range(0, len(found), _EVICTED_AT_ONCE):
            batch = [(rule, *row) for row in found[start : start + _EVICTED_AT_ONCE]]
            with store.transaction() as tx:
                sql = "DELETE FROM windows WHERE rule = ? AND key = ? AND expires + 0 = ?"
                tx.execute_many(sql, batch)
                if not start:
                    data = {"rule": rule, "windows": len(found), "reason": "reactor_max_keys"}
                    log.emit(tx, f"sentinel/rule/{rule}/evicted", data)
