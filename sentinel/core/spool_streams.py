"""What the spool stores about its streams: their counts, their beacons, and what waits for what."""

from collections import Counter
from typing import NamedTuple

from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.model.records import STREAMS, Lane, Stream

#: The last event that a release without streams spooled. Every beacon's events were in stream 0.
_LAST_BEFORE_STREAMS = "spooled before streams"
_BY_NAME = {
    (stream := Stream(lane, number)).name: stream
    for lane, count in STREAMS.items()
    for number in range(count)
}


class Counts(NamedTuple):
    """A stream's last written, acknowledged and deleted sequence numbers, and its size in bytes."""

    written: int
    acknowledged: int
    deleted: int
    size: int


def all_counts(db: Reader) -> dict[Stream, Counts]:
    """The counts of each stream that has been written to."""
    rows = db.query("SELECT lane, written, acknowledged, deleted, size FROM lanes")
    return {_BY_NAME[name]: Counts(*rest) for name, *rest in rows if name in _BY_NAME}


def counts_of(db: Reader, stream: Stream) -> Counts:
    sql = "SELECT written, acknowledged, deleted, size FROM lanes WHERE lane = ?"
    if rows := db.query(sql, stream.name):
        return Counts(*rows[0])
    # A new stream, or one whose counts were lost to damage.
    sql = "SELECT MAX(seq), SUM(LENGTH(body)) FROM spool WHERE lane = ? AND seq > ? AND seq <= ?"
    ((written, size),) = db.query(sql, stream.lane, stream.start, stream.end)
    return Counts(written or stream.start, stream.start, stream.start, size or 0)


def save_counts(tx: Transaction, stream: Stream, counts: Counts) -> None:
    tx.execute("INSERT OR REPLACE INTO lanes VALUES (?, ?, ?, ?, ?)", stream.name, *counts)


def with_records(db: Reader, lane: Lane) -> list[Stream]:
    """The lane's streams that hold records, by the records themselves and not by their counts."""
    streams: list[Stream] = []
    sql, last = "SELECT MIN(seq) FROM spool WHERE lane = ? AND seq > ? AND seq < ?", 0
    while seq := scalar(db, sql, lane, last, Stream(lane, STREAMS[lane]).start):
        streams.append(Stream.of(lane, seq))
        last = streams[-1].end
    return streams


def find_beacon(db: Reader, beacon: str) -> Stream | None:
    number = scalar(db, "SELECT stream FROM beacon_streams WHERE beacon = ?", beacon)
    return Stream("events", number) if number else None


def assign_beacon(tx: Transaction, beacon: str) -> Stream:
    """The beacon's stream, which it keeps. Beacons share streams once each stream has one."""
    if stream := find_beacon(tx, beacon):
        return stream
    users = Counter(number for (number,) in tx.query("SELECT stream FROM beacon_streams"))
    stream = Stream("events", min(range(1, STREAMS["events"]), key=users.__getitem__))
    tx.execute("INSERT INTO beacon_streams VALUES (?, ?)", beacon, stream.number)
    if earlier := counter(tx, _LAST_BEFORE_STREAMS):
        add_wait(tx, counts_of(tx, stream).written + 1, earlier)
    return stream


def extend_group(tx: Transaction, group: str, first: int, last: int) -> None:
    """Put the events from `first` to `last` of one stream after the earlier ones of their group."""
    previous = counter(tx, name := f"last of group {group}")
    if previous and Stream.of("events", previous) != Stream.of("events", first):
        add_wait(tx, first, previous)
    set_counter(tx, name, last)


def add_wait(tx: Transaction, seq: int, other: int) -> None:
    """Hold the event `seq` back until the master has the event `other`, of another stream."""
    tx.execute("INSERT OR IGNORE INTO spool_waits VALUES (?, ?)", seq, other)
