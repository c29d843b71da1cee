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
_decode_job = msgspec.msgpack.Decoder(Job).decode
_FORGOTTEN = Result.of("interrupted", "It ran before, and its return is no longer kept.")
_MAY_HAVE_RUN = Result.of(
    "interrupted", "The minion was put back to an earlier copy; it may or may not have acted."
)


class QueuedJob(NamedTuple):
    seq: int
    job: Job
    issued: float
    expires: float


def _effect_and_idempotence(job: Job) -> tuple[Effect, bool]:
    try:
        function = find_function("local", job.function)
    except Invalid:
        return "reads", True  # Running it will only return the error.
    return function.effect, function.idempotent


def _insert(tx: Transaction, job: Job, effect: Effect, age: float, ttl: float, own: bool) -> None:
    sql = "INSERT OR IGNORE INTO inbox (jid, effect, state, issued, expires, body, own) "
    now, encode = time.time(), msgspec.msgpack.encode
    row = job.jid, effect, now - age, now + ttl, encode(job), encode(job.cause) if own else None
    tx.execute(sql + "VALUES (?, ?, 'queued', ?, ?, ?, ?)", *row)


def _is_open(db: Reader, jid: str) -> bool:
    return bool(db.query("SELECT 1 FROM inbox WHERE jid = ? AND finished IS NULL", jid))


class JobInbox:
    """Stores each job when it arrives, and spools its return when it ends."""

    def __init__(self, store: Store, spool: Spool) -> None:
        self._store = store
        self._spool = spool

    def store_deliveries(self, deliveries: list[Delivery]) -> None:
        """Store new jobs. For one that has finished before, send its return again."""
        jids = [delivery.job.jid for delivery in deliveries]
        with self._spool.urgent() as tx:
            rows = query_among(tx, "SELECT jid, returned FROM inbox WHERE jid IN", jids)
            known: dict[str, int | None] = dict(rows)
            for delivery in deliveries:
                job = delivery.job
                if job.jid not in known:
                    known[job.jid] = None
                    effect, idempotent = _effect_and_idempotence(job)
                    _insert(tx, job, effect, delivery.age, delivery.remaining, own=False)
                    if delivery.doubtful and not idempotent:
                        self.record_result(tx, job.jid, _MAY_HAVE_RUN)
                    else:
                        tx.notify(TOPIC, effect)
                elif returned := known[job.jid]:
                    self.record_result(tx, job.jid, self._earlier_result(tx, job.jid, returned))

    def add_rule_job(self, tx: Transaction, job: Job, ttl: float) -> None:
        """Queue a job that one of the minion's own rules started, unless it is known already."""
        effect, _ = _effect_and_idempotence(job)
        _insert(tx, job, effect, 0, ttl, own=True)
        tx.notify(TOPIC, effect)

    def _earlier_result(self, tx: Transaction, jid: str, returned: int) -> Result:
        record = self._spool.record(tx, "urgent", returned)
        return (
            record.result if isinstance(record, ReturnRecord) and record.jid == jid else _FORGOTTEN
        )

    def waiting(self, effect: Effect, after: int) -> list[QueuedJob]:
        sql = "SELECT seq, body, issued, expires FROM inbox WHERE effect = ? AND finished IS NULL"
        rows = self._store.query(f"{sql} AND seq > ? ORDER BY seq LIMIT ?", effect, after, _PAGE)
        return [QueuedJob(seq, _decode_job(body), *times) for seq, body, *times in rows]

    def unfinished(self) -> list[Job]:
        sql = f"SELECT body FROM inbox WHERE finished IS NULL ORDER BY seq LIMIT {_MAX_LISTED}"
        return [_decode_job(body) for (body,) in self._store.query(sql)]

    def may_start(self, jid: str, idempotent: bool) -> bool:
        """Whether the job has no result yet. One that must not run twice is marked as started."""
        if idempotent:
            return _is_open(self._store, jid)
        with self._spool.urgent() as tx:
            sql = "UPDATE inbox SET state = 'started' WHERE jid = ? AND finished IS NULL"
            return bool(tx.execute(sql, jid))

    def queued(self, tx: Transaction) -> list[Job]:
        """The jobs that have not started. An idempotent job counts as queued while it runs."""
        rows = tx.query("SELECT body FROM inbox WHERE finished IS NULL AND state = 'queued'")
        return [_decode_job(body) for (body,) in rows]

    def interrupt_queued(self, tx: Transaction) -> None:
        """After a restore, end the queued jobs that must not run twice: they may have run since."""
        for job in self.queued(tx):
            if not _effect_and_idempotence(job)[1]:
                self.record_result(tx, job.jid, _MAY_HAVE_RUN)

    def finish(self, jid: str, result: Result) -> bool:
        """Store the result. Returns False if the job has one already, as after it was killed."""
        with self._spool.urgent() as tx:
            if is_open := _is_open(tx, jid):
                self.record_result(tx, jid, result)
        return is_open

    def record_result(self, tx: Transaction, jid: str, result: Result) -> None:
        stored_cause = scalar(tx, "SELECT own FROM inbox WHERE jid = ?", jid)
        cause = msgspec.msgpack.decode(stored_cause, type=Cause) if stored_cause else None
        returned = self._spool.append(tx, "urgent", [ReturnRecord(jid, result, cause)])
        sql = "UPDATE inbox SET state = ?, finished = ?, returned = ?, body = NULL WHERE jid = ?"
        tx.execute(sql, result.status, time.time(), returned, jid)

    def recover(self) -> None:
        """At start, report the jobs that a crash cut off. The others stay queued."""
        cut_off = "SELECT jid FROM inbox WHERE finished IS NULL AND state = 'started'"
        if jids := self._store.query(cut_off):
            with self._spool.urgent() as tx:
                for (jid,) in jids:
                    self.record_result(tx, jid, INTERRUPTED)

    def prune(self, oldest: float) -> None:
        old = (
            "SELECT seq FROM inbox WHERE finished < ? OR (finished IS NOT NULL AND "
            f"seq < (SELECT MAX(seq) FROM inbox) - {MAX_FINISHED}) LIMIT 2000"
        )
        while rows := self._store.query(old, oldest):
            with self._spool.urgent() as tx:
                tx.execute_many("DELETE FROM inbox WHERE seq = ?", rows)
