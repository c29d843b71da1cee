"""The rules' windows on the master, whose events are read back from the event log."""

import time
from collections.abc import Sequence

from sentinel.control.eventlog import log
from sentinel.core.store.database import Store, Transaction
from sentinel.model.events import Event
from sentinel.reactor.window_store import BACKLOG_GRACE, StoredMemory


class LogBackedMemory(StoredMemory):
    def events(self, ids: Sequence[str]) -> list[Event]:
        return log.by_id(self._db, ids)


def postpone(tx: Transaction, seconds: float, earliest: float) -> None:
    """Move the deadlines of `absent` rules by the time that the master was down."""
    tx.execute("UPDATE windows SET due = due + ? WHERE due IS NOT NULL", seconds)
    tx.execute("UPDATE windows SET due = ? WHERE due < ?", earliest, earliest)


def prune(store: Store, max_keys: int) -> None:
    """Forget idle windows, and the stalest of any rule that has too many."""
    idle, now = "expires < ? AND (due IS NULL OR due < ?)", time.time()
    store.delete_where("windows", idle, now, now - 30 * BACKLOG_GRACE)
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
            log.emit(tx, f"sentinel/rule/{rule}/evicted", data)
