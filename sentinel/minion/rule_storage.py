"""Counts what a minion's rules spend of their budgets, and bounds what they store."""

import time
from collections.abc import Sequence

from sentinel.core.spool import Spool
from sentinel.core.store.connection import scalar
from sentinel.core.store.database import Transaction
from sentinel.model.rule_set import Allowance

MAX_ROWS = 100_000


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
