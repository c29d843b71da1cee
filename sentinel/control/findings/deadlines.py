"""Logs the findings that are due or overdue. One event lists all, so that a rule responds once."""

import time

from sentinel.control.eventlog import log
from sentinel.control.findings import imports
from sentinel.control.findings.values import SEVERITIES
from sentinel.core.store.database import Store, Transaction
from sentinel.model.values import Data

#: How often an overdue finding is logged again.
REMINDER = 86400
#: Keeps an event within its size, whatever the minions' names.
_MAX_MINIONS = 3000
_WAITING = "notice <= ? AND accepted_until IS NULL"


def _announce(tx: Transaction, what: str, condition: str, now: float) -> None:
    rows = tx.query(
        f"SELECT minion, MIN(rank), COUNT(*) FROM findings WHERE {_WAITING} AND {condition} "
        "GROUP BY minion ORDER BY minion",
        now,
        now,
    )
    for start in range(0, len(rows), _MAX_MINIONS):
        some = rows[start : start + _MAX_MINIONS]
        data: Data = {
            severity: [minion for minion, worst, _ in some if worst == rank]
            for rank, severity in enumerate(SEVERITIES[:-1])
        }
        data["findings"] = sum(count for _, _, count in some)
        log.emit(tx, f"sentinel/vuln/{what}", data)


def announce(store: Store) -> None:
    now = time.time()
    if not store.query(f"SELECT 1 FROM findings WHERE {_WAITING} LIMIT 1", now):
        return
    with store.transaction() as tx:
        if imports.is_busy(tx):
            return
        _announce(tx, "due", "deadline > ?", now)
        _announce(tx, "overdue", "deadline <= ?", now)
        later = "CASE WHEN deadline > ? THEN deadline ELSE ? END"
        tx.execute(
            f"UPDATE findings SET notice = {later} WHERE {_WAITING}", now, now + REMINDER, now
        )
