"""The rules' windows on the master, whose events are read back from the event log."""

import time
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from sentinel.control.eventlog import log
from sentinel.control.pruning import Rows, delete_in_batches, update_in_batches
from sentinel.core.batching import batches
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.model.events import Event
from sentinel.model.values import normalise
from sentinel.reactor.correlation import Slot
from sentinel.reactor.window_store import BACKLOG_GRACE, StoredMemory
from sentinel.reactor.windows import Window

#: The milliseconds to add to each stored `due`. So one row postpones any number of windows.
_POSTPONED = "windows postponed"


def _postponed(db: Reader) -> float:
    return counter(db, _POSTPONED) / 1000


class LogBackedMemory(StoredMemory):
    def __init__(self, db: Reader, page: Sequence[Event] = ()) -> None:
        """The events of the `page` that is being judged need not be read again."""
        super().__init__(db)
        self._page = {event.id: event for event in page}
        self._postponed = cache(lambda: _postponed(db))

    def save(self, slot: Slot, window: Window, lifetime: float, due: float | None = None) -> None:
        super().save(slot, window, lifetime, None if due is None else due - self._postponed())

    def has_due(self, now: float) -> bool:
        return self.soonest <= now - self._postponed()

    def due(self, now: float) -> list[tuple[Slot, float]]:
        offset = self._postponed()
        return [(slot, due + offset) for slot, due in super().due(now - offset)]

    def events(self, ids: Sequence[str]) -> list[Event]:
        # Copies, since a template can change what it is given.
        at_hand = (self._page[id] for id in ids if id in self._page)
        found = {each.id: replace(each, data=normalise(each.data, -8)) for each in at_hand}
        earlier = log.by_id(self._db, [id for id in ids if id not in found])
        found |= {each.id: each for each in earlier}
        return [found[id] for id in ids if id in found]


def postpone(tx: Transaction, seconds: float) -> None:
    """Move the deadlines of `absent` rules by the time that the master was down."""
    set_counter(tx, _POSTPONED, counter(tx, _POSTPONED) + round(seconds * 1000))


def postpone_until(store: Store, earliest: float) -> None:
    """Move the deadlines that are before `earliest` to that time."""
    due = earliest - _postponed(store)
    update_in_batches(store, Rows("windows", "rule, key", "due < ?", [due]), "due = ?", due)


def prune(store: Store, max_keys: int) -> None:
    """Forget idle windows, and the stalest of any rule that has too many."""
    idle, now = "expires < ? AND (due IS NULL OR due < ?)", time.time()
    long_overdue = now - 30 * BACKLOG_GRACE - _postponed(store)
    delete_in_batches(store, "windows", "rule, key", idle, now, long_overdue)
    crowded = "SELECT rule, COUNT(*) FROM windows GROUP BY rule HAVING COUNT(*) > ?"
    for rule, count in store.query(crowded, max_keys):
        stalest = "SELECT key, expires FROM windows WHERE rule = ? ORDER BY expires LIMIT ?"
        found = store.query(stalest, rule, count - max_keys)
        for number, batch in enumerate(batches(found)):
            with store.transaction() as tx:
                sql = "DELETE FROM windows WHERE rule = ? AND key = ? AND expires + 0 = ?"
                tx.execute_many(sql, [(rule, *row) for row in batch])
                if not number:
                    data = {"rule": rule, "windows": len(found), "reason": "reactor_max_keys"}
                    log.emit(tx, f"sentinel/rule/{rule}/evicted", data)
