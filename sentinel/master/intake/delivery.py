"""The master's half of "nothing lost, nothing twice", for minions and syndics alike.

Records come up in batches. A batch commits together with the sender's spool position, and only then
is it acknowledged. On each connection the sender is told the stored positions, and resumes there.

Jobs go down in pages. Each connection gets the jobs that were delivered but never answered, since
either side may have lost its record of them. The receiver tells a repeat by the job's id. Those
pages take turns with pages of the new jobs that depend on none of them.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from sentinel.bus import wire
from sentinel.bus.server import Session
from sentinel.control.eventlog import log as eventlog
from sentinel.control.jobs import outbox
from sentinel.control.jobs.overtaking import Unanswered
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid, Refused, explain
from sentinel.model.names import derive_id
from sentinel.model.records import Lane, SpoolPosition
from sentinel.model.values import normalise, printable

log = logging.getLogger(__name__)

Send = Callable[[Session, wire.FromMaster], None]
_Record = TypeVar("_Record")


class PartialBatch(wire.Batch):
    """The first records of a batch. If the rest never follow, the sender sends all again."""

    left: int = 0


def welcome(db: Reader, sender: str, hello: wire.Hello) -> wire.Welcome:
    answer = wire.Welcome(min(hello.version, wire.VERSION), {}, [])
    sql = "SELECT lane, stream, epoch, seq FROM marks WHERE minion = ?"
    for lane, stream, epoch, seq in db.query(sql, sender):
        if stream:
            answer.stream_marks.setdefault(lane, []).append(SpoolPosition(epoch, seq))
        else:
            answer.marks[lane] = SpoolPosition(epoch, seq)
    return answer


def apply_to_each(handle: Callable[[_Record], None], records: Iterable[_Record]) -> list[str]:
    """Handle each record, and return why any were refused. One of those does not stop the rest."""
    reasons = []
    for record in records:
        try:
            handle(record)
        except (Invalid, Refused, *wire.MALFORMED) as error:
            reasons.append(normalise(explain(error)[:500]))
    return reasons


def finish_batch(tx: Transaction, sender: str, batch: wire.Batch, reasons: list[str]) -> None:
    """Report a batch's refused records, and store its stream's new position."""
    left = batch.left if isinstance(batch, PartialBatch) else 0
    if reasons:
        log.warning("%d record(s) from %s refused: %s", len(reasons), sender, printable(reasons[0]))
        tag = "sentinel/master/refused"
        data = {"id": sender, "records": len(reasons), "reasons": reasons[:10]}
        key = derive_id(tag, sender, batch.lane, str(batch.last), str(left))
        eventlog.emit(tx, tag, data, id=key)
    if not left:
        tx.defer(_save_positions, (sender, *batch.stream(), batch.last.epoch, batch.last.seq))


def _save_positions(tx: Transaction, rows: list[tuple[str, Lane, int, str, int]]) -> None:
    tx.insert_many(
        "marks",
        "minion, lane, stream, epoch, seq",
        list({row[:3]: row for row in rows}.values()),
        "ON CONFLICT (minion, lane, stream) "
        "DO UPDATE SET epoch = excluded.epoch, seq = excluded.seq",
    )


def acknowledgement(batch: wire.Batch) -> wire.Stored | None:
    """What to send once the batch has committed. A partial batch gets none."""
    return None if isinstance(batch, PartialBatch) else wire.Stored(batch.lane, batch.last.seq)


class JobCursor:
    """How far one connection has got in resending a minion's unanswered jobs."""

    #: The sequence number of the last one; None once all have been sent again.
    resent: int | None = 0
    #: Whether the last page was of those jobs.
    has_just_resent = False
    #: Read before the first new job overtakes them, so that it is not taken for one of them.
    unanswered: Unanswered | None = None


def next_jobs(db: Store, cursors: Mapping[str, JobCursor]) -> dict[str, list[wire.Delivery]]:
    """The next page of jobs for each minion that has any. If a query fails, no cursor moves."""
    outbox.mark_assumed_deliveries(db, [name for name, each in cursors.items() if each.resent == 0])
    by_progress = defaultdict[int, list[str]](list)
    for minion, cursor in cursors.items():
        if cursor.resent is not None:
            by_progress[cursor.resent].append(minion)
    unanswered: dict[str, list[outbox.Queued]] = {}
    for after, minions in by_progress.items():
        unanswered |= outbox.unreturned_by_each(db, minions, after)
    for minion in list(unanswered):
        if summary := cursors[minion].unanswered:
            unanswered[minion] = [e for e in unanswered[minion] if e.seq <= summary.last_seq]
    unanswered = {minion: page for minion, page in unanswered.items() if page}
    may_get_new = [m for m, each in cursors.items() if each.has_just_resent or m not in unanswered]
    queued = outbox.queued_for_each(db, may_get_new)
    for minion in queued.keys() & unanswered.keys():
        cursor = cursors[minion]
        cursor.unanswered = cursor.unanswered or Unanswered(db, minion)
        if page := cursor.unanswered.may_overtake(queued.pop(minion), cursor.resent or 0):
            queued[minion] = page
    for minion, cursor in cursors.items():
        cursor.has_just_resent = minion in unanswered and minion not in queued
        if cursor.has_just_resent:
            cursor.resent = unanswered[minion][-1].seq
        elif minion not in unanswered:
            cursor.resent = cursor.unanswered = None
    now = time.time()
    return {
        minion: [
            wire.Delivery(each.job, now - each.created, each.expires - now, minion not in queued)
            for each in page
        ]
        for minion, page in (unanswered | queued).items()
        if page
    }
