"""The master's record of jobs: one row per job and minion, from queued to its end."""

import random
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec

from sentinel.control.eventlog import log
from sentinel.control.jobs import encrypted_returns, lanes
from sentinel.control.jobs.lanes import Entry
from sentinel.control.jobs.recalls import NOT_RECALLED
from sentinel.control.pruning import Rows, update_in_batches
from sentinel.core.batching import batches
from sentinel.core.secrets.masking import known_secrets
from sentinel.core.secrets.patterns import mask_return
from sentinel.core.store.connection import Reader, Row, query_among, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.schema import set_counter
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
_PRUNED_AT_ONCE = 500
#: With a minion's name, the counter that has the last job which that minion may have taken.
_RESTORED = "restored "
_JOIN = "outbox JOIN jobs USING (jid)"
#: `expires + 0` keeps the query planner from using the index on `expires`.
_READY = f"state = 'queued' AND expires + 0 > ? AND {NOT_RECALLED}"
_ROWS = "SELECT minion, seq, jid, expires, lane, rank, subject FROM outbox"
_decode_job = msgspec.json.Decoder(Job).decode


class Queued(NamedTuple):
    seq: int
    job: Job
    created: float
    expires: float


def enqueue(tx: Transaction, job: Job, entries: list[Entry], issued: float | None = None) -> None:
    """Add a job, by default as one of now. One that is already there is left as it is."""
    tx.defer(_write, (job.jid, issued, to_json(job), entries))


def _write(tx: Transaction, additions: list[tuple[str, float | None, str, list[Entry]]]) -> None:
    now = time.time()
    jobs = [(jid, issued or now, body) for jid, issued, body, _ in additions]
    entries = [entry for *_, entries in additions for entry in entries]
    tx.insert_many("jobs", "jid, created, body", jobs, "ON CONFLICT DO NOTHING")
    _insert(tx, entries)


def _insert(tx: Transaction, entries: list[Entry]) -> None:
    tx.insert_many("outbox", ", ".join(Entry._fields), entries, "ON CONFLICT DO NOTHING")
    lanes.join_follow_ups(tx, entries)
    for minion in {entry.minion for entry in entries}:
        tx.notify(TOPIC, minion)


def open_duplicates(db: Reader, likenesses: Sequence[str]) -> dict[str, str]:
    """The id of an open job for each likeness that has one."""
    sql = "SELECT likeness, jid FROM outbox WHERE (expires > ? OR state = 'held') AND likeness IN"
    return dict(query_among(db, sql, likenesses, time.time()))


def queued_for_each(db: Reader, minions: list[str]) -> dict[str, list[Queued]]:
    """The next jobs for each minion that has any: containment first, and a share for each lane."""
    rows: list[Row] = []
    for minion, own, is_all in _first_rows(db, minions, _READY, "lane, rank, seq", time.time()):
        page = _in_turns(own) if is_all else _shares(db, minion, _PAGE, lanes.OTHER)
        if any(row[6] == lanes.ALL_LEASES for row in page) or (
            not is_all and lanes.has_release_all(db, minion)
        ):
            page = _with_containment_by_age(db, minion, page)
        rows += page
    return _pages(db, rows)


def _with_containment_by_age(db: Reader, minion: str, page: list[Row]) -> list[Row]:
    """Replace the containment in a page with the minion's oldest, whichever lanes that is in."""
    others = [row for row in page if row[5] != lanes.CONTAINMENT or not row[6]]
    size = max(1, _PAGE - len(others))
    # Between the lanes' queries, a job may be committed, or be moved to the lane that is read last.
    last = scalar(db, "SELECT MAX(seq) FROM outbox", default=0)
    names = [name for name in lanes.with_queued_jobs(db, minion) if name != lanes.ORDERED]
    sql = (
        f"{_ROWS} WHERE {_READY} AND minion = ? AND lane = ? AND rank = {lanes.CONTAINMENT} "
        "AND subject || '' != '' AND seq + 0 <= ? ORDER BY minion, lane, rank, seq LIMIT ?"
    )
    by_seq = {
        row[1]: row
        for lane in (*names, lanes.ORDERED)
        for row in db.query(sql, time.time(), minion, lane, last, size)
    }
    return sorted([*others, *(by_seq[seq] for seq in sorted(by_seq)[:size])], key=itemgetter(5))


def queued_alerts(db: Reader, limit: int) -> list[Queued]:
    """The master's next jobs that write alerts: the severe first, and a share for each lane."""
    return _pages(db, _shares(db, MASTER, limit, lanes.RUNNER - 1)).get(MASTER, [])


def queued_runners(db: Reader, after: int, limit: int) -> list[tuple[int, str]]:
    """The number and the lane of each of the master's next other jobs."""
    # A job that is committed between the lanes' queries must not be skipped for a later one.
    last = scalar(db, "SELECT MAX(seq) FROM outbox", default=0)
    sql = (
        "SELECT seq, lane FROM outbox WHERE state = 'queued' AND minion = ? AND lane = ? "
        f"AND rank = {lanes.RUNNER} AND seq > ? AND seq + 0 <= ? "
        "ORDER BY minion, lane, rank, seq LIMIT ?"
    )
    names = lanes.with_queued_jobs(db, MASTER)
    rows = (row for lane in names for row in db.query(sql, MASTER, lane, after, last, limit))
    return sorted(rows)[:limit]


def load_own(db: Reader, seq: int) -> list[Queued]:
    """The master's job in this row, if it may still start."""
    rows = db.query(f"{_ROWS} WHERE seq = ? AND state || '' = 'queued' AND {NOT_RECALLED}", seq)
    return _pages(db, rows).get(MASTER, [])


def unreturned_by_each(db: Reader, minions: list[str], after: int) -> dict[str, list[Queued]]:
    """The next jobs that each minion has taken, and not answered."""
    found = _first_rows(db, minions, "state = 'delivered' AND seq > ?", "seq", after)
    return _pages(db, [row for _, rows, _ in found for row in rows])


def _first_rows(
    db: Reader, minions: list[str], condition: str, order: str, *params: object
) -> Iterator[tuple[str, list[Row], bool]]:
    """Yield each minion that has rows, its first rows, and whether one page holds all of them."""
    remaining = sorted(minions)
    while batch := remaining[:_MINIONS_AT_ONCE]:
        limit = _PAGE + len(batch) - 1
        found = db.query(
            f"{_ROWS} WHERE {condition} AND minion IN ({','.join('?' * len(batch))}) "
            f"ORDER BY minion, {order} LIMIT {limit}",
            *params,
            *batch,
        )
        cut_short = found[-1][0] if len(found) == limit else None
        for minion, group in groupby(found, itemgetter(0)):
            rows = list(group)
            yield minion, rows, minion != cut_short and len(rows) <= _PAGE
        del remaining[: batch.index(cut_short) + 1 if cut_short else len(batch)]


def _shares(db: Reader, minion: str, size: int, last_rank: int) -> list[Row]:
    """Up to `size` rows, evenly from the minion's lanes."""
    names, now = lanes.with_queued_jobs(db, minion), time.time()
    # If there are more lanes than places, each has the same chance of one.
    random.shuffle(names)
    where = f"{_READY} AND minion = ? AND lane = ? AND rank <= ?"
    sql = f"{_ROWS} WHERE {where} ORDER BY minion, lane, rank, seq LIMIT ?"
    rows: list[Row] = []
    for number, lane in enumerate(names):
        if len(rows) < size:
            share = max(1, (size - len(rows)) // (len(names) - number))
            rows += db.query(sql, now, minion, lane, last_rank, share)
    # A job that a follow-up has moved between these queries counts only in its new lane.
    latest = {row[1]: row for row in rows}
    return _in_turns([row for row in rows if latest[row[1]] is row])


def _in_turns(rows: list[Row]) -> list[Row]:
    """Sort one minion's rows, which come lane by lane, so that the lanes take turns in a rank."""
    if len(rows) == 1:
        return rows
    turns = (
        (row[5], turn, row[1], row)
        for _, in_lane in groupby(rows, itemgetter(4, 5))
        for turn, row in enumerate(in_lane)
    )
    return [each[-1] for each in sorted(turns)]


def _pages(db: Reader, rows: list[Row]) -> dict[str, list[Queued]]:
    """Load the rows' jobs, into a page for each minion that is bounded in number and in bytes."""
    short_body = "CASE WHEN LENGTH(body) < 4096 THEN body END"
    sql = f"SELECT jid, COALESCE(granted, created), {short_body} FROM jobs WHERE jid IN"
    jobs = {jid: rest for jid, *rest in query_among(db, sql, list({row[2] for row in rows}))}

    @cache
    def load_job(jid: str) -> tuple[Job, int] | None:
        """Return the job and its size, or None if pruning or a restore has just removed it."""
        sql = "SELECT body FROM jobs WHERE jid = ?"
        body = jid in jobs and (jobs[jid][1] or scalar(db, sql, jid))
        return (_decode_job(body), len(body.encode())) if body else None

    pages: dict[str, list[Queued]] = {}
    sizes: dict[str, int] = {}
    for minion, seq, jid, expires, *_ in rows:
        page, size = pages.get(minion, []), sizes.get(minion, 0)
        if len(page) < _PAGE and size <= MAX_EVENT_BYTES and (found_job := load_job(jid)):
            job, length = found_job
            pages[minion] = page
            page.append(Queued(seq, job, jobs[jid][0], expires))
            sizes[minion] = size + length
    return pages


def _conditions_for_pairs(
    pairs: Collection[tuple[str, str]],
) -> Iterator[tuple[str, Sequence[str]]]:
    """Conditions that together name these (jid, minion), with their parameters."""
    flat = [name for pair in pairs for name in pair]
    for names in batches(flat, 2 * _MINIONS_AT_ONCE):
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
    """Note that a restored minion may have taken its queued jobs unnoticed. They may be many, so
    `mark_assumed_deliveries` changes their rows. Call that before the minion is sent any job."""
    set_counter(tx, _RESTORED + minion, scalar(tx, "SELECT MAX(seq) FROM outbox", default=0))


def mark_assumed_deliveries(store: Store, minions: list[str]) -> None:
    sql = "SELECT name, value FROM counters WHERE name IN"
    for name, last_seq in query_among(store, sql, [_RESTORED + each for each in minions]):
        condition = "state = 'queued' AND minion = ? AND seq + 0 <= ?"
        rows = Rows("outbox", "seq", condition, (name.removeprefix(_RESTORED), last_seq))
        update_in_batches(store, rows, "state = 'delivered'")
        store.delete_where("counters", "name = ? AND value = ?", name, last_seq)


def minions_about_to_contain(db: Reader, name: str) -> set[str]:
    """The minions with an unanswered job on this subject. They may not have reported its lease."""
    sql = "SELECT DISTINCT minion FROM outbox WHERE state = '{}' AND subject != '' AND subject = ?"
    subject = lanes.lease_subject(name)
    found = (db.query(sql.format(state), subject) for state in ("queued", "delivered"))
    return {minion for rows in found for (minion,) in rows} - {MASTER}


def delivered_to(db: Reader, minion: str) -> list[str]:
    sql = "SELECT jid FROM outbox WHERE minion = ? AND state = 'delivered'"
    return [jid for (jid,) in db.query(sql, minion)]


def record_returns(tx: Transaction, minion: str, results: dict[str, Result]) -> None:
    """Record returns. One for a job that this minion was not given, or a second one, is dropped."""
    _record_returns(tx, [(minion, results)])


def record_returns_later(tx: Transaction, minion: str, results: dict[str, Result]) -> None:
    """Like `record_returns`, but batched with the other returns of this transaction."""
    tx.defer(_record_deferred_returns, (minion, results))


def _record_deferred_returns(tx: Transaction, returns: list[tuple[str, dict[str, Result]]]) -> None:
    tx.flush()  # So that the log has a job's leases before its return.
    _record_returns(tx, returns)


def _record_returns(tx: Transaction, returns: list[tuple[str, dict[str, Result]]]) -> None:
    first_results: dict[tuple[str, str], Result] = {}
    for minion, results in returns:
        for jid, result in results.items():
            first_results.setdefault((jid, minion), result)
    # A job may expire or be held here after the minion took it, if its acknowledgement was lost.
    is_unanswered = "state IN ('held', 'queued', 'delivered', 'expired')"
    awaited: set[Row] = set()
    for condition, params in _conditions_for_pairs(first_results):
        rows = f"FROM outbox WHERE {is_unanswered} AND {condition}"
        pairs = list(zip(params[::2], params[1::2], strict=True))
        # Usually all are awaited, and a count is cheaper: fetching a row releases the GIL.
        are_all = len(pairs) > 1 and scalar(tx, f"SELECT COUNT(*) {rows}", *params) == len(pairs)
        awaited.update(pairs if are_all else tx.query(f"SELECT jid, minion {rows}", *params))
    jobs = find_each(tx, (jid for jid, _ in awaited))
    accepted = (item for item in first_results.items() if item[0] in awaited)
    end_jobs(tx, [(jobs[jid], minion, result) for (jid, minion), result in accepted], "ret")


def record_unqueued_return(tx: Transaction, job: Job, host: str, result: Result) -> None:
    """Record the return of a job that the caller ran itself."""
    end_jobs(tx, [(job, host, result)], "ret")


def expire(store: Store) -> None:
    """End the jobs that no minion took in time."""
    condition = f"state = 'queued' AND expires <= ? AND {NOT_RECALLED}"
    due = f"SELECT body, minion FROM {_JOIN} WHERE {condition} LIMIT {_PAGE}"
    while store.query(due, now := time.time()):
        with store.transaction() as tx:
            endings = [(_decode_job(body), minion, EXPIRED) for body, minion in tx.query(due, now)]
            end_jobs(tx, endings, "expired")


def withdraw(tx: Transaction, jid: str) -> None:
    """End a job for the minions that have not taken it."""
    condition = "jid = ? AND (state = 'held' OR (state = 'queued' AND minion != ?))"
    rows = tx.query(f"SELECT body, minion FROM {_JOIN} WHERE {condition}", jid, MASTER)
    end_jobs(tx, [(_decode_job(body), minion, _WITHDRAWN) for body, minion in rows], "expired")


def withdraw_all(store: Store, minion: str) -> None:
    """End the queued jobs that are for this minion alone."""
    sql = (
        "SELECT jid FROM outbox WHERE state = 'queued' AND minion = ? AND NOT EXISTS (SELECT 1 "
        "FROM outbox AS other WHERE other.jid = outbox.jid AND other.minion != outbox.minion) "
        f"LIMIT {_PAGE}"
    )
    while jids := store.query(sql, minion):
        with store.transaction() as tx:
            for (jid,) in jids:
                withdraw(tx, jid)


def hold(tx: Transaction, seqs: Sequence[int]) -> list[tuple[Job, list[str]]]:
    """Hold those of these rows that are still queued. Return their jobs, with the minions."""
    among = f"state || '' = 'queued' AND seq IN ({','.join('?' * len(seqs))})"
    minions = defaultdict[str, list[str]](list)
    for jid, minion in tx.query(
        f"SELECT jid, minion FROM outbox WHERE {among} ORDER BY seq", *seqs
    ):
        minions[jid].append(minion)
    tx.execute(f"UPDATE outbox SET state = 'held', likeness = NULL WHERE {among}", *seqs)
    jobs = find_each(tx, minions)
    return [(jobs[jid], names) for jid, names in minions.items()]


def _held_entries(tx: Transaction, pairs: Collection[tuple[str, str]]) -> list[Entry]:
    """Those of these (jid, minion) that are held, the oldest first."""
    tx.flush()
    select = f"SELECT seq, {', '.join(Entry._fields)} FROM outbox WHERE state = 'held'"
    rows: list[Row] = []
    for among, params in _conditions_for_pairs(pairs):
        rows += tx.query(f"{select} AND {among}", *params)
    return [Entry(*row[1:]) for row in sorted(rows)]


def may_start(db: Reader, seqs: Sequence[int]) -> set[int]:
    """Those of these rows that are still queued, and that no pause has recalled."""
    sql = f"SELECT seq FROM outbox WHERE state || '' = 'queued' AND {NOT_RECALLED} AND seq IN"
    return {seq for (seq,) in query_among(db, sql, seqs)}


def release_held(
    tx: Transaction, pairs: Collection[tuple[str, str]], expires: float
) -> list[Entry]:
    """Queue held jobs. They get new rows, since readers and recalls go by the rows' numbers."""
    entries = _held_entries(tx, pairs)
    for among, params in _conditions_for_pairs([(each.jid, each.minion) for each in entries]):
        tx.execute(f"DELETE FROM outbox WHERE {among}", *params)
    _insert(tx, [entry._replace(state="queued", expires=expires) for entry in entries])
    now, jids = time.time(), {entry.jid for entry in entries}
    tx.execute_many("UPDATE jobs SET granted = ? WHERE jid = ?", [(now, jid) for jid in jids])
    return entries


def end_held(tx: Transaction, results: dict[tuple[str, str], Result]) -> None:
    """End held jobs. `results` has one for each (jid, minion)."""
    entries = _held_entries(tx, results)
    jobs = find_each(tx, (entry.jid for entry in entries))
    endings = [(jobs[each.jid], each.minion, results[each.jid, each.minion]) for each in entries]
    end_jobs(tx, endings, "expired")


def end_jobs(tx: Transaction, endings: list[tuple[Job, str, Result]], how: str) -> None:
    """Store and log how jobs have ended: `how` is "ret" for a return, and otherwise "expired"."""
    by_status = defaultdict[str, list[tuple[str, str]]](list)
    for job, minion, result in endings:
        by_status[result.status].append((job.jid, minion))
    for status, pairs in by_status.items():
        for condition, params in _conditions_for_pairs(pairs):
            sql = f"UPDATE outbox SET state = ?, likeness = NULL WHERE {condition}"
            tx.execute(sql, status, *params)
    secrets = known_secrets()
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
        value = secrets.mask(result.value)
        masked = mask_return(job.function, value, failed=result.status != "ok")
        if masked != value:
            encrypted_returns.store_original(tx, derive_id(tag), value)
            data |= {"return": masked, encrypted_returns.REDACTED_FIELD: True}
        origin = minion if how == "ret" else MASTER
        log.emit(tx, tag, data, job.cause, id=derive_id(tag), origin=origin)


def find(db: Reader, jid: str) -> Job | None:
    body = scalar(db, "SELECT body FROM jobs WHERE jid = ?", jid)
    return _decode_job(body) if body else None


def find_each(db: Reader, jids: Iterable[str]) -> dict[str, Job]:
    rows = query_among(db, "SELECT jid, body FROM jobs WHERE jid IN", list(set(jids)))
    return {jid: _decode_job(body) for jid, body in rows}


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
    while jids := deque(store.query(old, oldest)):
        while jids:
            with store.transaction() as tx:
                # One job may have a row for every minion.
                deleted = 0
                while jids and deleted < _PRUNED_AT_ONCE:
                    (jid,) = jids.popleft()
                    deleted += tx.execute("DELETE FROM outbox WHERE jid = ?", jid)
                    deleted += tx.execute("DELETE FROM jobs WHERE jid = ?", jid)
    encrypted_returns.prune(store, oldest)
