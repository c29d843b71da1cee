"""Takes back the jobs that rules have queued, at a cost that does not depend on their number.

A recall is one row. From its commit on, no job that it covers is handed out. Those jobs are then
held for approval, a few in each transaction, and the row is removed.
"""

from collections import Counter
from typing import NamedTuple

from sentinel.control.guards import approval_storms
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Transaction

#: A condition on a row of `outbox`.
NOT_RECALLED = (
    "NOT EXISTS (SELECT 1 FROM recalls WHERE outbox.rule != '' "
    "AND outbox.seq <= recalls.last_seq AND recalls.rule IN ('', outbox.rule))"
)
_OF_RULE = "rule != '' AND ? IN ('', rule)"
_READ_AT_ONCE = 20_000


class Recall(NamedTuple):
    #: Empty for every rule.
    rule: str
    last_seq: int
    why: str


def _last_seq(db: Reader) -> int:
    return int(scalar(db, "SELECT MAX(seq) FROM outbox", default=0))


class Survey:
    """Finds a rule's open jobs before the transaction of a recall, so that the lock is short."""

    def __init__(self, db: Reader, rule: str | None) -> None:
        self._rule, self._last_seq = rule or "", _last_seq(db)
        # `seq + 0` keeps the planner from reading every job that has ended.
        sql = "SELECT minion, COUNT(*) FROM outbox WHERE state = '{}' AND seq + 0 <= ?"
        queued, delivered = (
            db.query(f"{sql.format(state)} AND {_OF_RULE} GROUP BY minion", *self._params)
            for state in ("queued", "delivered")
        )
        #: How many jobs wait for each minion.
        self.queued = Counter[str](dict(queued))
        #: The minions that may have, or may get, one of the jobs.
        self.minions = {minion for minion, _ in (*queued, *delivered)}

    @property
    def _params(self) -> tuple[int, str]:
        return self._last_seq, self._rule

    def recall(self, tx: Transaction, why: str) -> Recall:
        """Recall the rule's queued jobs, and add those to the survey that have come since."""
        sql = f"SELECT minion, state FROM outbox WHERE seq > ? AND {_OF_RULE}"
        for minion, state in tx.query(sql, *self._params):
            self.minions.add(minion)
            self.queued[minion] += state == "queued"
        recall = Recall(self._rule, _last_seq(tx), why)
        tx.upsert("recalls", {"rule": recall.rule}, last_seq=recall.last_seq, why=why)
        tx.execute(f"UPDATE unresolved_actions SET recalled = ? WHERE {_OF_RULE}", why, self._rule)
        approval_storms.stop_grants(tx, self._rule)
        return recall


def unfinished(db: Reader) -> list[Recall]:
    return [Recall(*row) for row in db.query("SELECT rule, last_seq, why FROM recalls")]


def still_queued(db: Reader, recall: Recall) -> list[int]:
    """The numbers of the oldest rows of the outbox that the recall has yet to hold."""
    sql = (
        f"SELECT seq FROM outbox WHERE state = 'queued' AND seq + 0 <= ? AND {_OF_RULE} "
        f"ORDER BY seq + 0 LIMIT {_READ_AT_ONCE}"
    )
    return [seq for (seq,) in db.query(sql, recall.last_seq, recall.rule)]


def finish(tx: Transaction, recall: Recall) -> None:
    tx.execute("DELETE FROM recalls WHERE rule = ? AND last_seq = ?", recall.rule, recall.last_seq)
