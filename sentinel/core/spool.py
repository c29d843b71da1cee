"""The minion's disk queue. A record stays until the master has it, and then for `spool_keep`."""

import contextlib
import os
import time
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from sentinel.core.secrets.masking import known_secrets
from sentinel.core.store.connection import Reader, StoreFull, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import SentinelError
from sentinel.model.events import NO_CAUSE, Cause
from sentinel.model.names import new_id
from sentinel.model.records import LANES, EventRecord, Lane, Record, ReturnRecord, SpoolPosition
from sentinel.model.values import Data

TOPIC = "spool"

BATCH_RECORDS = 500
BATCH_BYTES = 1 << 20
RESERVE_BYTES = 8 << 20


class SpoolFull(SentinelError):
    """The events lane is at its size limit."""


class Outgoing(NamedTuple):
    """A batch of encoded records, and the position of the last."""

    records: list[bytes]
    last: SpoolPosition


class _Counts(NamedTuple):
    """A lane's last written, acknowledged and deleted sequence numbers, and its size in bytes."""

    written: int
    acknowledged: int
    deleted: int
    size: int


def _counts(db: Reader, lane: Lane) -> _Counts:
    sql = "SELECT written, acknowledged, deleted, size FROM lanes WHERE lane = ?"
    rows = db.query(sql, lane) or db.query(
        # A new store, or one whose counts were lost to damage.
        "SELECT COALESCE(MAX(seq), 0), 0, 0, COALESCE(SUM(LENGTH(body)), 0) FROM spool "
        "WHERE lane = ?",
        lane,
    )
    return _Counts(*rows[0])


def _save_counts(tx: Transaction, lane: Lane, counts: _Counts) -> None:
    tx.execute("INSERT OR REPLACE INTO lanes VALUES (?, ?, ?, ?, ?)", lane, *counts)


def _mask_secrets(record: Record) -> Record:
    if not (secrets := known_secrets()):
        return record
    replace = msgspec.structs.replace
    if isinstance(record, EventRecord):
        return replace(record, tag=secrets.mask_tag(record.tag), data=secrets.mask(record.data))
    if isinstance(record, ReturnRecord):
        result = replace(record.result, value=secrets.mask(record.result.value))
        return replace(record, result=result)
    return record


def release_reserve(reserve: Path) -> None:
    """Delete the reserve file if the disk is full, so that urgent records can still be written."""
    if reserve.exists():
        disk = os.statvfs(reserve.parent)
        if disk.f_bavail * disk.f_frsize < RESERVE_BYTES // 4:
            reserve.unlink(missing_ok=True)


class Spool:
    """Stores records in two lanes, `urgent` and `events`, and reads them out in batches.

    A reserve file holds back some disk space for the urgent lane.
    """

    def __init__(self, store: Store, minion: str, size: int, reserve: Path) -> None:
        self._store = store
        self._minion = minion
        self._size = size
        self._reserve = reserve
        self._epoch = os.urandom(8).hex()
        # Kept in memory only, since the master gives its position at every connection.
        self._acknowledged: dict[Lane, int] = {}
        self._history: deque[tuple[float, dict[Lane, int]]] = deque()
        self._loss_reported_upto: dict[Lane, int] = dict.fromkeys(LANES, 0)

    def append(self, tx: Transaction, lane: Lane, records: list[Record]) -> int:
        """Add records, and return the last sequence number. Only the events lane can be full."""
        bodies = [msgspec.msgpack.encode(_mask_secrets(record)) for record in records]
        added, counts = sum(map(len, bodies)), _counts(tx, lane)
        if counts.size + added > self._size:
            counts = self._delete(
                tx, lane, counts, self._acknowledged.get(lane, counts.acknowledged)
            )
        if lane == "events" and counts.size and counts.size + added > self._size:
            hint = "bring the master back, or raise spool_size"
            raise SpoolFull("the spool is full of events that the master has not taken", hint=hint)
        rows = [
            (lane, seq, self._epoch, zlib.crc32(body), body)
            for seq, body in enumerate(bodies, counts.written + 1)
        ]
        tx.execute_many("INSERT INTO spool VALUES (?, ?, ?, ?, ?)", rows)
        written = counts.written + len(rows)
        _save_counts(tx, lane, counts._replace(written=written, size=counts.size + added))
        tx.notify(TOPIC)
        return written

    def notice(self, tx: Transaction, what: str, data: Data, cause: Cause = NO_CAUSE) -> None:
        """Add an event about the minion itself, tagged `sentinel/minion/ID/WHAT`."""
        tag = f"sentinel/minion/{self._minion}/{what}"
        self.append(tx, "urgent", [EventRecord(new_id(), tag, data, time.time(), cause)])

    def announce(self, what: str, data: Data) -> None:
        with self.urgent() as tx:
            self.notice(tx, what, data)

    @contextlib.contextmanager
    def urgent(self) -> Iterator[Transaction]:
        """A transaction that may use the reserved space if the disk is full."""
        self.free_reserve()
        with self._store.transaction() as tx:
            yield tx

    def free_reserve(self) -> None:
        release_reserve(self._reserve)

    @contextlib.contextmanager
    def ordinary(self) -> Iterator[Transaction]:
        """A transaction that leaves the reserved space alone."""
        if not self.keep_reserve():
            raise StoreFull(f"the disk that holds {self._reserve.parent} is nearly full")
        with self._store.transaction() as tx:
            yield tx

    def keep_reserve(self) -> bool:
        if self._reserve.exists():
            return True
        disk = os.statvfs(self._reserve.parent)
        if disk.f_bavail * disk.f_frsize < RESERVE_BYTES * 2:
            return False
        with self._reserve.open("ab") as file:
            os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
        return True

    def record(self, db: Reader, lane: Lane, seq: int) -> Record | None:
        rows = db.query("SELECT checksum, body FROM spool WHERE lane = ? AND seq = ?", lane, seq)
        if not rows or not _is_intact(*rows[0]):
            return None
        record: Record = msgspec.msgpack.decode(rows[0][1], type=Record)
        return record

    def _has_record_at(self, lane: Lane, position: SpoolPosition) -> bool:
        sql = "SELECT 1 FROM spool WHERE lane = ? AND seq = ? AND epoch = ?"
        return bool(self._store.query(sql, lane, position.seq, position.epoch))

    def depth(self) -> int:
        """How many records the master has yet to acknowledge."""
        counts = {lane: _counts(self._store, lane) for lane in LANES}
        return sum(
            max(
                0, each.written - max(self._acknowledged.get(lane, each.acknowledged), each.deleted)
            )
            for lane, each in counts.items()
        )

    def has_forgotten(self, lane: Lane, position: SpoolPosition | None) -> bool:
        """Whether the master has a record that this spool lacks, as after a restore."""
        if not position or position.seq <= _counts(self._store, lane).deleted:
            return False
        return not self._has_record_at(lane, position)

    def resume(self, lane: Lane, position: SpoolPosition | None) -> int:
        """Where to send from, given the last record that the master has.

        If that record is unknown, either side may have been restored from a copy. Then all that
        is kept is sent again, and the master drops what it has.
        """
        if position and self._has_record_at(lane, position):
            start = position.seq
        else:
            start = _counts(self._store, lane).deleted
            if (missing := start - (position.seq if position else 0)) > 0:
                self._report_loss(lane, start, missing, "the master lost them after spool_keep")
        self._acknowledged[lane] = start
        return start

    def written(self, db: Reader, lane: Lane) -> int:
        return _counts(db, lane).written

    def events_after(self, after: int) -> tuple[dict[int, EventRecord], int]:
        """The next intact records of the events lane by number, and the number to resume after."""
        if (last := self._batch_end("events", after, None)) == after:
            return {}, after
        rows = self._store.query(
            "SELECT seq, checksum, body FROM spool WHERE lane = 'events' AND seq > ? AND seq <= ? "
            "ORDER BY seq",
            after,
            last,
        )
        records = {}
        for seq, checksum, body in rows:
            with contextlib.suppress(msgspec.DecodeError):
                if _is_intact(checksum, body):
                    records[seq] = msgspec.msgpack.decode(body, type=EventRecord)
        return records, last

    def amend(self, tx: Transaction, seq: int, record: EventRecord) -> None:
        """Replace an event's record. It must not have been sent yet."""
        clause, body = "WHERE lane = 'events' AND seq = ?", msgspec.msgpack.encode(record)
        grown = len(body) - scalar(tx, f"SELECT LENGTH(body) FROM spool {clause}", seq, default=0)
        tx.execute(f"UPDATE spool SET checksum = ?, body = ? {clause}", zlib.crc32(body), body, seq)
        tx.execute("UPDATE lanes SET size = size + ? WHERE lane = 'events'", grown)

    def _batch_end(self, lane: Lane, after: int, upto: int | None) -> int:
        sizes = self._store.query(
            "SELECT seq, LENGTH(body) FROM spool WHERE lane = ? AND seq > ? ORDER BY seq LIMIT ?",
            lane,
            after,
            BATCH_RECORDS,
        )
        last, total = after, 0
        for seq, size in sizes:
            if (total and total + size > BATCH_BYTES) or (upto is not None and seq > upto):
                break
            last, total = seq, total + (size or 0)
        return last

    def read(self, lane: Lane, after: int, upto: int | None = None) -> Outgoing | None:
        """The next batch. Records that are damaged or gone are counted in a notice."""
        if (last := self._batch_end(lane, after, upto)) == after:
            return None
        rows = self._store.query(
            "SELECT epoch, checksum, body FROM spool WHERE lane = ? AND seq > ? AND seq <= ? "
            "ORDER BY seq",
            lane,
            after,
            last,
        )
        intact = [body for _, checksum, body in rows if _is_intact(checksum, body)]
        if damaged := last - after - len(intact):
            self._report_loss(lane, last, damaged, "damaged on disk")
        return Outgoing(intact, SpoolPosition(str(rows[-1][0]), last))

    def _report_loss(self, lane: Lane, upto: int, count: int, reason: str) -> None:
        if upto != self._loss_reported_upto[lane]:
            self.announce("lost", {"records": count, "lane": lane, "reason": reason})
            self._loss_reported_upto[lane] = upto

    def acknowledge(self, lane: Lane, seq: int) -> None:
        self._acknowledged[lane] = seq

    def prune(self, keep: float) -> None:
        """Delete what the master acknowledged more than `keep` seconds ago."""
        now, current = time.monotonic(), dict(self._acknowledged)
        self._history.append((now, current))
        due: dict[Lane, int] = {}
        while self._history and now - self._history[0][0] >= keep:
            due = self._history.popleft()[1]
        for lane, acknowledged in current.items():
            upto, before = min(due.get(lane, 0), acknowledged), _counts(self._store, lane)
            if before.acknowledged != acknowledged or before.deleted < upto:
                with self.urgent() as tx:
                    counts = _counts(tx, lane)._replace(acknowledged=acknowledged)
                    _save_counts(tx, lane, self._delete(tx, lane, counts, upto))

    def _delete(self, tx: Transaction, lane: Lane, counts: _Counts, upto: int) -> _Counts:
        if upto <= counts.deleted:
            return counts
        clause = "FROM spool WHERE lane = ? AND seq <= ?"
        freed = scalar(tx, f"SELECT SUM(LENGTH(body)) {clause}", lane, upto, default=0)
        tx.execute(f"DELETE {clause}", lane, upto)
        # Damage may have made the size wrong, so an empty lane starts from zero again.
        size = counts.size - freed if upto < counts.written else 0
        return counts._replace(deleted=upto, size=size)


def _is_intact(checksum: object, body: object) -> bool:
    return isinstance(body, bytes) and zlib.crc32(body) == checksum
