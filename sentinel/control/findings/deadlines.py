"""Logs the findings that are due or overdue. One event lists all, so that a rule responds once."""

import time
from collections import Counter

from sentinel.control.eventlog import log
from sentinel.control.findings import imports
from sentinel.control.findings.values import SEVERITIES
from sentinel.core.batching import batches
from sentinel.core.store.database import Store, Transaction
from sentinel.model.values import Data

#: How often an overdue finding is logged again.
REMINDER = 86400
#: Keeps an event within its size, whatever the minions' names.
_MAX_MINIONS = 3000
_FINDINGS_AT_ONCE = 500
_NOTICE_IS_DUE = "notice <= ? AND accepted_until IS NULL"


def _count_some(tx: Transaction, now: float) -> bool:
    """Move some findings' notices into the counts. Return False if none was left."""
    due = f"SELECT id, minion, rank, deadline FROM findings WHERE {_NOTICE_IS_DUE}"
    rows = tx.query(f"{due} LIMIT {_FINDINGS_AT_ONCE}", now)
    counts = Counter(("due" if deadline > now else "overdue", *rest) for _, *rest, deadline in rows)
    tx.insert_many(
        "finding_notices",
        "what, minion, rank, findings",
        [(*key, count) for key, count in counts.items()],
        "ON CONFLICT (what, minion, rank) DO UPDATE "
        "SET findings = finding_notices.findings + excluded.findings",
    )
    notices = [(deadline if deadline > now else now + REMINDER, id) for id, *_, deadline in rows]
    tx.execute_many("UPDATE findings SET notice = ? WHERE id = ?", notices)
    return bool(rows)


def _announce(tx: Transaction, what: str) -> None:
    rows = tx.query(
        "SELECT minion, MIN(rank), SUM(findings) FROM finding_notices WHERE what = ? "
        "GROUP BY minion ORDER BY minion",
        what,
    )
    for batch in batches(rows, _MAX_MINIONS):
        data: Data = {
            severity: [minion for minion, worst, _ in batch if worst == rank]
            for rank, severity in enumerate(SEVERITIES[:-1])
        }
        data["findings"] = sum(int(count) for _, _, count in batch)
        log.emit(tx, f"sentinel/vuln/{what}", data)


def announce(store: Store) -> None:
    """The counts are stored, so after an interruption the next call still announces each once."""
    now = time.time()
    is_due = store.query(f"SELECT 1 FROM findings WHERE {_NOTICE_IS_DUE} LIMIT 1", now)
    has_more = bool(is_due or store.query("SELECT 1 FROM finding_notices LIMIT 1"))
    while has_more:
        with store.transaction() as tx:
            if imports.is_busy(tx):
                return
            if not (has_more := _count_some(tx, now)):
                _announce(tx, "due")
                _announce(tx, "overdue")
                tx.execute("DELETE FROM finding_notices")
