"""Finds where a batch of spooled records ends."""

from collections.abc import Callable

from sentinel.core.store.connection import Reader
from sentinel.model.records import Lane, Stream

BATCH_RECORDS = 500
#: A batch of several records is always small by the protocol's measure.
BATCH_BYTES = 128 << 10
_WAITS = "SELECT seq, other FROM spool_waits WHERE seq > ? AND seq <= ? ORDER BY seq"


def batch_end(db: Reader, lane: Lane, after: int, upto: int | None) -> int:
    """The last record of the batch that follows `after` in its stream."""
    sizes = db.query(
        "SELECT seq, LENGTH(body) FROM spool WHERE lane = ? AND seq > ? AND seq <= ? "
        "ORDER BY seq LIMIT ?",
        lane,
        after,
        Stream.of(lane, after).end if upto is None else upto,
        BATCH_RECORDS,
    )
    last, total = after, 0
    for seq, size in sizes:
        if total and total + (size or 0) > BATCH_BYTES:
            break
        last, total = seq, total + (size or 0)
    return last


def before_first_wait(db: Reader, after: int, last: int, done: Callable[[Stream], int]) -> int:
    """The last event up to `last` that comes before any that waits for another stream."""
    sql = "SELECT 1 FROM spool WHERE lane = 'events' AND seq > ? AND seq <= ? LIMIT 1"
    for seq, other in db.query(_WAITS, after, last):
        if db.query(sql, done(Stream.of("events", other)), other):
            return int(seq) - 1
    return last
