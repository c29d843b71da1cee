"""The master's record of jobs: one row per job and minion, from queued to its end."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

import msgspec

from sentinel.control.eventlog import log
from sentinel.control.jobs import encrypted_returns
from sentinel.core.secrets.masking import known_secrets
from sentinel.core.secrets.patterns import mask_return
from sentinel.core.store.connection import Reader, Row, query_among, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.jobs import EXPIRED, Job, Result, salt_arguments
from sentinel.model.names import MASTER, derive_id
from sentinel.model.values import MAX_EVENT_BYTES, Data, to_json

#: Notified with the name of each minion that has a new job.
TOPIC = "jobs"

#: The states of a job that a minion has yet to answer.
OPEN = ("held", "queued", "delivered")

_WITHDRAWN = Result.of("expired", "Killed before the minion took it.")
_PAGE = 200
_MINIONS_AT_ONCE = 500
_JOIN = "outbox JOIN jobs USING (jid)"
_decode_job = msgspec.json.Decoder(Job).decode


class Entry(NamedTuple):
    """One row of the outbox: a job on one minion. Jobs with equal `likeness` may be merged."""

    jid: str
    minion: str
    state: str
    expires: float
    rank: int
    likeness: str | None


class Queued(NamedTuple):
    seq: int
    job: Job
    created: float
    expires: float


def enqueue(tx: Transaction, job: Job, entries: list[Entry]) -> None:
    """Add a job. One that is already there is left as it is."""
    tx.defer(_write, (job.jid, to_json(job), entries))


def _write(tx: Transaction, additions: list[tuple[str, str, list[Entry]]]) -> None:
    now = time.time()
    jobs = [(jid, now, body) for jid, body, _ in additions]
    entries = [entry for _, _, entries in additions for entry in entries]
    tx.insert_many("jobs", "jid, created, body", jobs, "ON CONFLICT DO NOTHING")
    tx.insert_many("outbox", ", ".join(Entry._fields), entries, "ON CONFLICT DO NOTHING")
    for entry in entries:
        tx.notify(TOPIC, entry.minion)


def open_duplicate(tx: Transaction, likeness: str) -> str | None:
    tx.flush()
    sql = "SELECT jid FROM outbox WHERE likeness = ? AND (expires > ? OR state = 'held') LIMIT 1"
    jid: str | None = scalar(tx, sql, likeness, time.time())
    return jid


def queued_for(db: Reader, minion: str, after: int = 0) -> list[Queued]:
    """The next jobs to hand over, containment first."""
    condition = "state = 'queued' AND seq > ? AND expires > ?"
    return _pages(db, [minion], condition, "rank, seq", after, time.time()).get(minion, [])


def queued_for_each(db: Reader, minions: list[str]) -> dict[str, list[Queued]]:
    # `expires + 0` keeps the query planner from using the index on `expires`.
    return _pages(db, minions, "state = 'queued' AND expires + 0 > ?", "rank, seq", time.time())


def unreturned_by_each(db: Reader, minions: list[str], after: int) -> dict[str, list[Queued]]:
    """The next jobs that each minion has taken, and not answered."""
    return _pages(db, minions, "state = 'delivered' AND seq > ?", "seq", after)


def _pages(
    db: Reader, minions: list[str], condition: str, order: str, *params: object
) -> dict[str, list[Queued]]:
    """A page of jobs for each minion that has any, bounded in number and in bytes."""
    rows: list[Row] = []
    remaining = sorted(minions)
    while batch := remaining[:_MINIONS_AT_ONCE]:
        limit = _PAGE + len(batch) - 1
        found = db.query(
            f"SELECT minion, seq, jid, expires FROM outbox WHERE {condition} AND minion IN "
            f"({','.join('?' * len(batch))}) ORDER BY minion, {order} LIMIT {limit}",
            *params,
            *batch,
        )
        rows += found
        # A minion whose rows the limit cuts short gets the rest after it has taken these.
        del remaining[: batch.index(found[-1][0]) + 1 if len(found) == limit else len(batch)]
    sql = "SELECT jid, created, CASE WHEN LENGTH(body) < 4096 THEN body END FROM jobs WHERE jid IN"
    jobs = {jid: rest for jid, *rest in query_among(db, sql, list({row[2] for row in rows}))}

    @cache
    def load_job(jid: str) -> tuple[Job, int] | None:
        """Return the job and its size, or None if pruning or a restore has just removed it."""
        sql = "SELECT body FROM jobs WHERE jid = ?"
        body = jid in jobs and (jobs[jid][1] or scalar(db, sql, jid))
        return (_decode_job(body), len(body.encode())) if body else None

    pages: dict[str, list[Queued]] = {}
    sizes: dict[str, int] = {}
    for minion, seq, jid, expires in rows:
        page, size = pages.get(minion, []), sizes.get(minion, 0)
        if len(page) < _PAGE and size <= MAX_EVENT_BYTES and (found_job := load_job(jid)):
            job, length = found_job
            pages[minion] = page
            page.append(Queued(seq, job, jobs[jid][0], expires))
            sizes[minion] = size + length
    return pages


def _conditions_for_pairs(pairs: Collection[tuple[str, str]]) -> Iterator[tuple[str, list[str]]]:
    """Conditions that together name these (jid, minion), with their parameters."""
    flat = [name for pair in pairs for name in pair]
    for start in range(0, len(flat), 2 * _MINIONS_AT_ONCE):
        names = flat[start : start + 2 * _MINIONS_AT_ONCE]
        # In this form both databases look each one up. With `jid = ? AND minion IN`, PostgreSQL
        # expects a new job to have few rows, and reads them all.
        rows = ",".join(["(?,?)"] * (len(names) // 2))
        several = f"(jid, minion) IN (SELECT * FROM (VALUES {rows}) AS pairs)"
        yield several if len(names) > 2 else "jid = ? AND minion = ?", names


def mark_delivered(tx: Transaction, taken: Collection[tuple[str, str]]) -> None:
    """`taken` holds pairs of a job's id and a minion."""
    for condition, params in _conditions_for_pairs(taken):
        # `state || ''` keeps the planner from using the index of all queued jobs.
        sql = f"UPDATE outbox SET state = 'delivered' WHERE state || '' = 'queued' AND {condition}"
        tx.execute(sql, *params)


def assume_delivered(tx: Transaction, minion: str) -> None:
    """Mark a restored minion's queued jobs as delivered: it may have taken them unnoticed."""
    sql = "UPDATE outbox SET state = 'delivered' WHERE minion = ? AND state = 'queued'"
    tx.execute(sql, minion)


def delivered_to(db: Reader, minion: str) -> list[str]:
    sql = "SELECT jid FROM outbox WHERE minion = ? AND state = 'delivered'"
    return [jid for (jid,) in db.query(sql, minion)]


def record_returns(tx: Transaction, minion: str, results: dict[str, Result]) -> None:
    """Record returns. One for a job that this minion was not given, or a second one, is dropped."""
    _record_returns(tx, [(minion, results)])


def record_returns_later(tx: Transaction, minion: str, results: dict[str, Result]) -> None:
    """Like `record_returns`, but batched with the other returns of this transaction."""
    tx.defer(_record_returns, (minion, results))


def _record_returns(tx: Transaction, returns: list[tuple[str, dict[str, Result]]]) -> None:
    first_results: dict[tuple[str, str], Result] = {}
    for minion, results in returns:
        for jid, result in results.items():
            first_results.setdefault((jid, minion), result)
    # A job may expire or be held here after the minion took it, if its acknowledgement was lost.
    is_unanswered = "state IN ('held', 'queued', 'delivered', 'expired')"
    awaited: set[Row] = set()
    for condition, params in _conditions_for_pairs(first_results):
        sql = f"SELECT jid, minion FROM outbox WHERE {is_unanswered} AND {condition}"
        awaited.update(tx.query(sql, *params))
    bodies = query_among(tx, "SELECT jid, body FROM jobs WHERE jid IN", [*{j for j, _ in awaited}])
    jobs = {jid: _decode_job(body) for jid, body in bodies}
    accepted = (item for item in first_results.items() if item[0] in awaited)
    _end_jobs(tx, [(jobs[jid], minion, result) for (jid, minion), result in accepted], "ret")


def record_unqueued_return(tx: Transaction, job: Job, host: str, result: Result) -> None:
    """Record the return of a job that the caller ran itself."""
    _end_jobs(tx, [(job, host, result)], "ret")


def expire(store: Store) -> None:
    """End the jobs that no minion took in time."""
    due = f"SELECT body, minion FROM {_JOIN} WHERE state = 'queued' AND expires <= ? LIMIT {_PAGE}"
    while store.query(due, now := time.time()):
        with store.transaction() as tx:
            endings = [(_decode_job(body), minion, EXPIRED) for body, minion in tx.query(due, now)]
            _end_jobs(tx, endings, "expired")


def withdraw(tx: Transaction, jid: str) -> None:
    """End a job for the minions that have not taken it."""
    condition = "jid = ? AND (state = 'held' OR (state = 'queued' AND minion != ?))"
    rows = tx.query(f"SELECT body, minion FROM {_JOIN} WHERE {condition}", jid, MASTER)
    _end_jobs(tx, [(_decode_job(body), minion, _WITHDRAWN) for body, minion in rows], "expired")


def open_by_rules(db: Reader, *states: str) -> list[tuple[Job, list[str]]]:
    by_job: defaultdict[str, list[str]] = defaultdict(list)
    for jid, minion in query_among(db, "SELECT jid, minion FROM outbox WHERE state IN", states):
        by_job[jid].append(minion)
    jobs = ((find(db, jid), minions) for jid, minions in by_job.items())
    return [(job, minions) for job, minions in jobs if job and job.cause.rule]


def hold(tx: Transaction, jid: str) -> None:
    sql = "UPDATE outbox SET state = 'held', likeness = NULL WHERE jid = ? AND state = 'queued'"
    tx.execute(sql, jid)


def _held_entries(tx: Transaction, jid: str, minions: list[str]) -> list[Entry]:
    tx.flush()
    condition = "jid = ? AND state = 'held' AND minion IN"
    sql = f"SELECT {', '.join(Entry._fields)} FROM outbox WHERE {condition}"
    return [Entry(*row) for row in query_among(tx, sql, minions, jid)]


def release_held(tx: Transaction, job: Job, minions: list[str], expires: float) -> list[str]:
    """Queue held jobs. They get new rows, since readers continue from the last row they saw."""
    entries = _held_entries(tx, job.jid, minions)
    tx.execute_many("DELETE FROM outbox WHERE jid = ? AND minion = ?", [e[:2] for e in entries])
    enqueue(tx, job, [entry._replace(state="queued", expires=expires) for entry in entries])
    return [entry.minion for entry in entries]


def end_held(tx: Transaction, jid: str, minions: list[str], result: Result) -> None:
    if (entries := _held_entries(tx, jid, minions)) and (job := find(tx, jid)):
        _end_jobs(tx, [(job, entry.minion, result) for entry in entries], "expired")


def _end_jobs(tx: Transaction, endings: list[tuple[Job, str, Result]], how: str) -> None:
    by_status = defaultdict[str, list[tuple[str, str]]](list)
    for job, minion, result in endings:
        by_status[result.status].append((job.jid, minion))
    for status, pairs in by_status.items():
        for condition, params in _conditions_for_pairs(pairs):
            sql = f"UPDATE outbox SET state = ?, likeness = NULL WHERE {condition}"
            tx.execute(sql, status, *params)
    for job, minion, result in endings:
        data = {
            "id": minion,
            "jid": job.jid,
            "fun": job.function,
            "fun_args": salt_arguments(job),
            "return": result.value,
            "retcode": result.retcode,
            "success": result.status == "ok",
            "status": result.status,
            "rule": job.cause.rule,
        }
        tag = f"sentinel/job/{job.jid}/{how}/{minion}"
        value = known_secrets().mask(result.value)
        masked = mask_return(job.function, value, failed=result.status != "ok")
        if masked != value:
            encrypted_returns.store_original(tx, derive_id(tag), value)
            data |= {"return": masked, encrypted_returns.REDACTED_FIELD: True}
        origin = minion if how == "ret" else MASTER
        log.emit(tx, tag, data, job.cause, id=derive_id(tag), origin=origin)


def find(db: Reader, jid: str) -> Job | None:
    body = scalar(db, "SELECT body FROM jobs WHERE jid = ?", jid)
    return _decode_job(body) if body else None


def states(db: Reader, jid: str) -> dict[str, str]:
    return dict(db.query("SELECT minion, state FROM outbox WHERE jid = ? ORDER BY minion", jid))


def is_open(db: Reader, jid: str) -> bool:
    sql = "SELECT 1 FROM outbox WHERE jid = ? AND state IN ('held', 'queued', 'delivered') LIMIT 1"
    return bool(db.query(sql, jid))


def count_open(db: Reader) -> dict[str, int]:
    return {
        # The state is not a parameter, because a partial index is used only with a literal.
        state: db.query(f"SELECT COUNT(*) FROM outbox WHERE state = '{state}'")[0][0]
        for state in ("queued", "delivered")
    }


def is_held(db: Reader, jid: str) -> bool:
    return bool(db.query("SELECT 1 FROM outbox WHERE jid = ? AND state = 'held' LIMIT 1", jid))


def returns(
    db: Reader, jid: str, minions: Collection[str], how: str = "ret", *, masked: bool = False
) -> Data:
    """The minions' returns, or with `how="expired"` why they did not get the job.

    With `masked`, secrets are masked as they are in the log.
    """
    ids = [derive_id(f"sentinel/job/{jid}/{how}/{minion}") for minion in minions]
    return {
        event.data["id"]: event.data
        if masked
        else encrypted_returns.with_original_return(db, event)
        for event in log.by_id(db, ids)
    }


def prune(store: Store, oldest: float) -> None:
    """Remove old jobs, except those that wait for a minion or that one may still answer."""
    old = (
        "SELECT jid FROM jobs WHERE created < ? AND NOT EXISTS "
        "(SELECT 1 FROM outbox WHERE outbox.jid = jobs.jid AND (state IN ('held', 'queued') OR "
        f"(state = 'delivered' AND (minion = '{MASTER}' OR minion IN "
        "(SELECT minion FROM keys WHERE keys.state = 'accepted' UNION "
        "SELECT regional_minions.minion FROM regional_minions JOIN keys ON keys.minion = syndic "
        "WHERE keys.state = 'accepted'))))) LIMIT 2000"
    )
    while jids := store.query(old, oldest):
        with store.transaction() as tx:
            tx.execute_many("DELETE FROM outbox WHERE jid = ?", jids)
            tx.execute_many("DELETE FROM jobs WHERE jid = ?", jids)
    encrypted_returns.prune(store, oldest)
