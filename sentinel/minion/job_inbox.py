"""The minion's record of jobs. An id is on disk before its job starts, so none runs twice."""

import time
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import NamedTuple

import msgspec

from sentinel.bus.wire import Delivery
from sentinel.core.batching import batches
from sentinel.core.jobs.fair_pool import PAGE, Waiting
from sentinel.core.spool import Spool
from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.minion.job_queues import Queue, may_repeat, queue_of
from sentinel.model.events import Cause
from sentinel.model.jobs import INTERRUPTED, Job, Result
from sentinel.model.records import Record, ReturnRecord
from sentinel.model.rule_set import SentPause
from sentinel.model.values import to_json
from sentinel.plugin.context import JobInfo
from sentinel.plugin.registry import safety_of

#: Notified with the queue of each new job.
TOPIC = "inbox"
PAUSED_TOPIC = "paused jobs"

MAX_FINISHED = 500_000
_ROWS_AT_ONCE = 500
_MAX_LISTED = 1000
_OPEN = "inbox INDEXED BY inbox_open WHERE finished IS NULL"
_encode = msgspec.msgpack.Encoder().encode
_decode_job = msgspec.msgpack.Decoder(Job).decode
_decode_cause = msgspec.msgpack.Decoder(Cause).decode
_FORGOTTEN = Result.of("interrupted", "It ran before, and its return is no longer kept.")
_MAY_HAVE_RUN = Result.of(
    "interrupted", "The minion was put back to an earlier copy; it may or may not have acted."
)


class QueuedJob(NamedTuple):
    seq: int
    job: Job
    issued: float
    expires: float

    @property
    def info(self) -> JobInfo:
        return JobInfo(self.job.jid, self.job.cause, self.issued, tuple(self.job.from_event))


def _insert(tx: Transaction, deliveries: list[Delivery], *, own: bool) -> None:
    now, rows = time.time(), []
    for place, delivery in enumerate(deliveries, -len(deliveries)):
        # Jobs that were made together must still have an order, for a release among them.
        issued = now - delivery.age + place * 1e-5
        job, times = delivery.job, (issued, now + delivery.remaining)
        cause, queue = _encode(job.cause) if own else None, queue_of(job)
        rows.append((job.jid, queue, "queued", *times, _encode(job), cause, job.cause.rule))
        tx.notify(TOPIC, queue)
    columns = "jid, effect, state, issued, expires, body, own, rule"
    tx.insert_many("inbox", columns, rows, "ON CONFLICT DO NOTHING")


def _insert_own(tx: Transaction, deliveries: list[Delivery]) -> None:
    _insert(tx, deliveries, own=True)


def _open_jobs(db: Reader, seqs: list[int]) -> list[QueuedJob]:
    sql = "SELECT seq, body, issued, expires FROM inbox WHERE +finished IS NULL AND seq IN"
    rows = sorted(query_among(db, sql, seqs))
    return [QueuedJob(seq, _decode_job(body), *times) for seq, body, *times in rows]


def _may_overtake(rule: str | None, body: bytes | None) -> bool:
    """A person's return need not wait behind a backlog, unless it confirms that very backlog."""
    return not rule and not (body and _decode_job(body).function == "lease.release_all")


class JobInbox:
    """Stores each job when it arrives, and spools its return when it ends."""

    def __init__(self, store: Store, spool: Spool) -> None:
        self._store = store
        self._spool = spool
        #: By rule, or "" for all: the last job that a pause refuses, and why.
        self._paused: dict[str, tuple[int, str]] = {}

    def store_deliveries(self, deliveries: list[Delivery]) -> None:
        """Store new jobs. For one that has finished before, send its return again."""
        by_jid = {delivery.job.jid: delivery for delivery in deliveries}
        with self._spool.urgent() as tx:
            rows = query_among(tx, "SELECT jid, returned FROM inbox WHERE jid IN", [*by_jid])
            known: dict[str, int | None] = dict(rows)
            new = [delivery for jid, delivery in by_jid.items() if jid not in known]
            _insert(tx, new, own=False)
            results = {jid: self._earlier_result(tx, jid, seq) for jid, seq in known.items() if seq}
            doubtful = (delivery.job for delivery in new if delivery.doubtful)
            results |= {job.jid: _MAY_HAVE_RUN for job in doubtful if not may_repeat(job)}
            self._record_results(tx, results, again=True)

    def add_rule_job(self, tx: Transaction, job: Job, ttl: float) -> None:
        """Queue a job that one of the minion's own rules started, unless it is known already."""
        tx.defer(_insert_own, Delivery(job, 0, ttl, False))

    def _earlier_result(self, tx: Transaction, jid: str, returned: int) -> Result:
        record = self._spool.record(tx, "urgent", returned)
        return (
            record.result if isinstance(record, ReturnRecord) and record.jid == jid else _FORGOTTEN
        )

    def waiting(self, queue: Queue, after: int) -> list[Waiting]:
        """Each rule is one source of jobs, and people together are another."""
        sql = f"SELECT seq, COALESCE(rule, '') FROM {_OPEN} AND effect = ? AND seq > ?"
        rows = self._store.query(f"{sql} ORDER BY seq LIMIT {PAGE}", queue, after)
        return [Waiting(*row) for row in rows]

    def load(self, seqs: list[int]) -> list[QueuedJob]:
        """Return those of these jobs that have no result yet."""
        return _open_jobs(self._store, seqs)

    def has_containment_before(self, seq: int) -> bool:
        sql = f"SELECT 1 FROM {_OPEN} AND effect IN ('blocks', 'contains') AND seq < ? LIMIT 1"
        return bool(self._store.query(sql, seq))

    def unfinished(self) -> list[Job]:
        sql = f"SELECT seq FROM {_OPEN} ORDER BY seq LIMIT {_MAX_LISTED}"
        return [each.job for each in self.load([seq for (seq,) in self._store.query(sql)])]

    def function_of_open_job(self, jid: str) -> str | None:
        body = scalar(self._store, "SELECT body FROM inbox WHERE jid = ? AND finished IS NULL", jid)
        return _decode_job(body).function if body else None

    def may_start(self, jid: str, idempotent: bool) -> bool:
        """Whether the job has no result yet. One that must not run twice is marked as started."""
        is_open = "jid = ? AND finished IS NULL"
        if idempotent:
            return bool(self._store.query(f"SELECT 1 FROM inbox WHERE {is_open}", jid))
        with self._spool.urgent() as tx:
            return bool(tx.execute(f"UPDATE inbox SET state = 'started' WHERE {is_open}", jid))

    def pause(self, tx: Transaction, pause: SentPause) -> None:
        """Refuse the rules' jobs that are queued now. `refuse_paused` then reports each."""
        tx.flush()
        upto, rule = scalar(tx, "SELECT MAX(seq) FROM inbox") or 0, pause.rule or ""
        tx.upsert("paused_jobs", {"rule": rule}, upto=upto, reason=pause.reason)
        tx.on_commit(lambda: self._paused.update({rule: (upto, pause.reason)}))
        tx.notify(PAUSED_TOPIC)

    def refusal_by_pause(self, queued: QueuedJob) -> Result | None:
        job = queued.job
        for rule in (job.cause.rule, "") if job.cause.rule else ():
            upto, reason = self._paused.get(rule, (0, ""))
            if queued.seq <= upto and not safety_of(job.function).never_held:
                return Result.of("refused", f"Not started: {reason}")
        return None

    def refuse_paused(self, has_started: Callable[[str], bool]) -> None:
        """End the jobs that a pause has refused, in short transactions."""
        upto = max((upto for upto, _ in self._paused.copy().values()), default=0)
        sql = f"SELECT seq FROM {_OPEN} AND seq <= ? ORDER BY seq"
        seqs = [seq for (seq,) in self._store.query(sql, upto)]
        for batch in batches(seqs, _ROWS_AT_ONCE):
            page = self.load([*batch])
            refusals = {each.job.jid: self.refusal_by_pause(each) for each in page}
            self.finish_all({k: v for k, v in refusals.items() if v and not has_started(k)})

    def interrupt_queued(self, tx: Transaction) -> None:
        """After a restore, end the queued jobs that must not run twice: they may have run since."""
        rows = tx.query(f"SELECT body FROM {_OPEN} AND state = 'queued'")
        jobs = (_decode_job(body) for (body,) in rows)
        self._record_results(tx, {job.jid: _MAY_HAVE_RUN for job in jobs if not may_repeat(job)})

    def finish(self, jid: str, result: Result) -> bool:
        """Store the result. Returns False if the job has one already, as after it was killed."""
        return bool(self.finish_all({jid: result}))

    def finish_all(self, results: Mapping[str, Result]) -> list[str]:
        """Store the results of the jobs that have none yet, and return those jobs' ids."""
        if not results:
            return []
        with self._spool.urgent() as tx:
            return self._record_results(tx, results)

    def _record_results(
        self, tx: Transaction, results: Mapping[str, Result], *, again: bool = False
    ) -> list[str]:
        state = "" if again else "+finished IS NULL AND"
        urgent_body = "CASE effect WHEN 'urgent' THEN body END"
        sql = f"SELECT seq, jid, own, rule, {urgent_body} FROM inbox WHERE {state} jid IN"
        rows, endings = sorted(query_among(tx, sql, [*results])), {}
        for may_overtake, group in groupby(rows, lambda row: _may_overtake(*row[3:])):
            jobs = [(jid, own and _decode_cause(own)) for _, jid, own, *_ in group]
            records: list[Record] = [ReturnRecord(jid, results[jid], cause) for jid, cause in jobs]
            last = self._spool.append(tx, "urgent", records, may_overtake=may_overtake)
            for seq, (jid, _) in enumerate(jobs, last - len(jobs) + 1):
                endings[jid] = (results[jid].status, seq)
        if not endings:
            return []
        tx.execute(
            "UPDATE inbox SET state = json_extract(value, '$[0]'), finished = ?, body = NULL, "
            "returned = json_extract(value, '$[1]') FROM json_each(?) WHERE jid = key",
            time.time(),
            to_json(endings),
        )
        return [*endings]

    def recover(self, may_resume: Callable[[str], bool]) -> None:
        """At start, report the jobs that a crash cut off, unless they may resume."""
        # After damage, the inbox may give out numbers again that a pause had covered.
        last = self._store.query("SELECT COALESCE(MAX(seq), 0) FROM inbox")[0][0]
        if self._store.query("SELECT 1 FROM paused_jobs WHERE upto > ?", last):
            with self._spool.urgent() as tx:
                tx.execute("UPDATE paused_jobs SET upto = MIN(upto, ?)", last)
        rows = self._store.query("SELECT rule, upto, reason FROM paused_jobs")
        self._paused = {rule: (upto, reason) for rule, upto, reason in rows}
        rows = self._store.query(f"SELECT jid FROM {_OPEN} AND state = 'started'")
        self.finish_all({jid: INTERRUPTED for (jid,) in rows if not may_resume(jid)})
        if rows:
            # So that news of a restore ends them, like any other job that has yet to start.
            with self._spool.urgent() as tx:
                tx.execute(
                    "UPDATE inbox SET state = 'queued' WHERE finished IS NULL AND state = 'started'"
                )

    def prune(self, oldest: float) -> None:
        """Jobs finish in about the order of their arrival, so only the first rows are read."""
        old = (
            "SELECT seq FROM (SELECT seq, finished FROM inbox WHERE finished IS NOT NULL "
            f"ORDER BY seq LIMIT {_ROWS_AT_ONCE}) "
            f"WHERE finished < ? OR seq < (SELECT MAX(seq) FROM inbox) - {MAX_FINISHED}"
        )
        while self._store.query(old, oldest):
            with self._spool.urgent() as tx:
                tx.execute(f"DELETE FROM inbox WHERE seq IN ({old})", oldest)
