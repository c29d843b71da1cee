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
_NOTICE_IS_DUE = "notice <= ? AND accepted_until IS NULL"


def _announce(tx: Transaction, what: str, condition: str, now: float) -> None:
    rows = tx.query(
        f"SELECT minion, MIN(rank), COUNT(*) FROM findings WHERE {_NOTICE_IS_DUE} AND {condition} "
        "GROUP BY minion ORDER BY minion",
        now,
        now,
    )
    for start in range(0, len(rows), _MAX_MINIONS):
        batch = rows[start : start + _MAX_MINIONS]
        data: Data = {
            severity: [minion for minion, worst, _ in batch if worst == rank]
            for rank, severity in enumerate(SEVERITIES[:-1])
        }
        data["findings"] = sum(count for _, _, count in batch)
        log.emit(tx, f"sentinel/vuln/{what}", data)


def announce(store: Store) -> None:
    now = time.time()
    if not store.query(f"SELECT 1 FROM findings WHERE {_NOTICE_IS_DUE} LIMIT 1", now):
        return
    with store.transaction() as tx:
        if imports.is_busy(tx):
            return
        _announce(tx, "due", "deadline > ?", now)
        _announce(tx, "overdue", "deadline <= ?", now)
        next_notice = "CASE WHEN deadline > ? THEN deadline ELSE ? END"
        sql = f"UPDATE findings SET notice = {next_notice} WHERE {_NOTICE_IS_DUE}"
        tx.execute(sql, now, now + REMINDER, now)
