"""The minion's record of jobs. An id is on disk before its job starts, so none runs twice."""

import time
from typing import NamedTuple

import msgspec

from sentinel.bus.wire import Delivery
from sentinel.core.spool import Spool
from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid
from sentinel.model.events import Cause
from sentinel.model.jobs import INTERRUPTED, Job, Result
from sentinel.model.records import ReturnRecord
from sentinel.plugin.functions import Effect
from sentinel.plugin.registry import find_function

#: Notified with the effect of each new job.
TOPIC = "inbox"

MAX_FINISHED = 500_000
_PAGE = 50
_MAX_LISTED = 1000
_FORGOTTEN = Result.of("interrupted", "It ran before, and its return is no longer kept.")
_DOUBTFUL = Result.of(
    "interrupted", "The minion was put back to an earlier copy; it may or may not have acted."
)


class QueuedJob(NamedTuple):
    seq: int
    job: Job
    issued: float
    expires: float


def _nature(job: Job) -> tuple[Effect, bool]:
    """Its effect, and whether it may run twice."""
    try:
        function = find_function("local", job.function)
    except Invalid:
        return "reads", True  # Running it will only return the error.
    return function.effect, function.idempotent


def _insert(
    tx: Transaction,
    job: Job,
    effect: Effect,
    issued: float,
    expires: float,
    own: bytes | None = None,
) -> None:
    sql = "INSERT OR IGNORE INTO inbox (jid, effect, state, issued, expires, body, own) "
    body = msgspec.msgpack.encode(job)
    tx.execute(
        sql + "VALUES (?, ?, 'queued', ?, ?, ?, ?)", job.jid, effect, issued, expires, body, own
    )


def _is_open(db: Reader, jid: str) -> bool:
    return bool(db.query("SELECT 1 FROM inbox WHERE jid = ? AND finished IS NULL", jid))


class JobInbox:
    def __init__(self, store: Store, spool: Spool) -> None:
        self._store = store
        self._spool = spool

    def take(self, deliveries: list[Delivery]) -> None:
        """Record new jobs. For one that has finished, the master must have lost its return."""
        now, jids = time.time(), [delivery.job.jid for delivery in deliveries]
        with self._spool.urgent() as tx:
            rows = query_among(tx, "SELECT jid, returned FROM inbox WHERE jid IN", jids)
            known: dict[str, int | None] = dict(rows)
            for delivery in deliveries:
                job = delivery.job
                if job.jid not in known:
                    known[job.jid] = None
                    effect, idempotent = _nature(job)
                    _insert(tx, job, effect, now - delivery.age, now + delivery.remaining)
                    if delivery.doubtful and not idempotent:
                        self.settle(tx, job.jid, _DOUBTFUL)
                    else:
                        tx.notify(TOPIC, effect)
                elif returned := known[job.jid]:
                    self.settle(tx, job.jid, self._earlier_result(tx, job.jid, returned))

    def add_own(self, tx: Transaction, job: Job, ttl: float) -> None:
        """For the minion's own rules. A job that it has had before is left as it is."""
        effect, now = _nature(job)[0], time.time()
        _insert(tx, job, effect, now, now + ttl, own=msgspec.msgpack.encode(job.cause))
        tx.notify(TOPIC, effect)

    def _earlier_result(self, tx: Transaction, jid: str, returned: int) -> Result:
        record = self._spool.record(tx, "urgent", returned)
        return (
            record.result if isinstance(record, ReturnRecord) and record.jid == jid else _FORGOTTEN
        )

    def waiting(self, effect: Effect, after: int) -> list[QueuedJob]:
        rows = self._store.query(
            "SELECT seq, body, issued, expires FROM inbox "
            "WHERE effect = ? AND finished IS NULL AND seq > ? ORDER BY seq LIMIT ?",
            effect,
            after,
            _PAGE,
        )
        return [
            QueuedJob(seq, msgspec.msgpack.decode(body, type=Job), issued, expires)
            for seq, body, issued, expires in rows
        ]

    def unfinished(self) -> list[Job]:
        sql = f"SELECT body FROM inbox WHERE finished IS NULL ORDER BY seq LIMIT {_MAX_LISTED}"
        return [msgspec.msgpack.decode(body, type=Job) for (body,) in self._store.query(sql)]

    def may_start(self, jid: str, idempotent: bool) -> bool:
        """False if it has been settled. Marks a job that must not run again if it is cut off."""
        if idempotent:
            return _is_open(self._store, jid)
        with self._spool.urgent() as tx:
            sql = "UPDATE inbox SET state = 'started' WHERE jid = ? AND finished IS NULL"
            return bool(tx.execute(sql, jid))

    def queued(self, tx: Transaction) -> list[Job]:
        """An idempotent job is among them while it runs, too."""
        rows = tx.query("SELECT body FROM inbox WHERE finished IS NULL AND state = 'queued'")
        return [msgspec.msgpack.decode(body, type=Job) for (body,) in rows]

    def doubt_queued(self, tx: Transaction) -> None:
        """What is queued in a copy may have run since the copy was made."""
        for job in self.queued(tx):
            if not _nature(job)[1]:
                self.settle(tx, job.jid, _DOUBTFUL)

    def finish(self, jid: str, result: Result) -> bool:
        """False if it has a result already, as a job that was killed does."""
        with self._spool.urgent() as tx:
            if is_open := _is_open(tx, jid):
                self.settle(tx, jid, result)
        return is_open

    def settle(self, tx: Transaction, jid: str, result: Result) -> None:
        own = scalar(tx, "SELECT own FROM inbox WHERE jid = ?", jid)
        cause = msgspec.msgpack.decode(own, type=Cause) if own else None
        returned = self._spool.append(tx, "urgent", [ReturnRecord(jid, result, cause)])
        tx.execute(
            "UPDATE inbox SET state = ?, finished = ?, returned = ?, body = NULL WHERE jid = ?",
            result.status,
            time.time(),
            returned,
            jid,
        )

    def recover(self) -> None:
        """At start: settle what a crash cut off. The rest is still queued, and will run."""
        cut_off = "SELECT jid FROM inbox WHERE finished IS NULL AND state = 'started'"
        if jids := self._store.query(cut_off):
            with self._spool.urgent() as tx:
                for (jid,) in jids:
                    self.settle(tx, jid, INTERRUPTED)

    def prune(self, oldest: float) -> None:
        old = (
            "SELECT seq FROM inbox WHERE finished < ? OR (finished IS NOT NULL AND "
            f"seq < (SELECT MAX(seq) FROM inbox) - {MAX_FINISHED}) LIMIT 2000"
        )
        while rows := self._store.query(old, oldest):
            with self._spool.urgent() as tx:
                tx.execute_many("DELETE FROM inbox WHERE seq = ?", rows)
