"""Reads the region's event log for the central master."""

import logging
import time

import msgspec

from sentinel.bus.wire import Batch
from sentinel.control import lease_records
from sentinel.control.eventlog import cursors
from sentinel.control.eventlog import log as eventlog
from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.core.store.database import Store
from sentinel.core.store.schema import counter, set_counter
from sentinel.master.syndic.event_filter import EventFilter
from sentinel.model.events import Event
from sentinel.model.names import derive_id
from sentinel.model.records import LANES, Lane, SpoolPosition

log = logging.getLogger(__name__)

CURSORS = {lane: f"syndic {lane}" for lane in LANES}
BATCH_BYTES = 1 << 20
#: The log's position when the region joined. Earlier events are not sent.
_JOINED = "syndic joined"
#: How often a lane that has nothing to pass says how far it has read.
_IDLE_SECONDS = 1.0


def join(store: Store) -> None:
    with store.transaction() as tx:
        head = eventlog.head(tx)
        for name in CURSORS.values():
            sql = "INSERT INTO cursors VALUES (?, ?, 0) ON CONFLICT DO NOTHING"
            if tx.execute(sql, name, head):
                set_counter(tx, _JOINED, head)


def leave(store: Store) -> None:
    store.delete_where("cursors", "name IN (?, ?)", *CURSORS.values())


def earlier_leases(db: Reader) -> list[Event]:
    """The start events of current leases from before the region joined, which no lane reads."""
    sql = "SELECT id, minion FROM leases WHERE ended = 0 AND expires > ?"
    ids = [
        lease_records.event_id(minion, id, "started") for id, minion in db.query(sql, time.time())
    ]
    sql = "SELECT id FROM events WHERE position <= ? AND id IN"
    return eventlog.by_id(db, [id for (id,) in query_among(db, sql, ids, counter(db, _JOINED))])


def _position_at(db: Reader, position: int) -> SpoolPosition:
    """The epoch comes from the event's id, since a restored log has other events at a position."""
    id = scalar(db, "SELECT id FROM events WHERE position = ?", position, default="")
    return SpoolPosition(derive_id(id)[:16], position)


class Feed:
    """One lane's cursor into the log. It moves only when the central master has committed."""

    def __init__(self, store: Store, lane: Lane, event_filter: EventFilter) -> None:
        self._store = store
        self._lane = lane
        self._filter = event_filter
        self._cursor = cursors.claim(store, CURSORS[lane])
        self._read = self._sent = self._cursor.position
        self._last_sent = 0.0

    def resume(self, theirs: SpoolPosition | None) -> None:
        """Continue from the central master's position. After a restore of either side, resend."""
        store, stored = self._store, self._cursor.stored(self._store)
        oldest = max(counter(store, _JOINED), eventlog.tail(store))
        if theirs and theirs == _position_at(store, theirs.seq):
            start = theirs.seq
        else:
            start = stored if theirs and theirs.seq >= stored else oldest
        if theirs and counter(store, _JOINED) <= theirs.seq < min(eventlog.tail(store), stored):
            log.error("the central master has lost events that this one no longer keeps")
        self._read = self._sent = max(start, oldest)
        self.acknowledge()

    def acknowledge(self) -> None:
        if (stored := self._cursor.stored(self._store)) != self._sent:
            with self._store.transaction() as tx:
                self._cursor.advance(tx, stored, self._sent)

    def is_behind(self) -> bool:
        return self._read < eventlog.head(self._store)

    def batch_of(self, records: list[bytes]) -> Batch:
        self._sent, self._last_sent = self._read, time.monotonic()
        return Batch(self._lane, _position_at(self._store, self._read), records)

    def read_page(self) -> tuple[bool, list[bytes]]:
        """Return whether the cursor moved, and the records to send. It stays behind the reactor."""
        judged = scalar(self._store, "SELECT position FROM cursors WHERE name = 'reactor'") or 0
        if judged <= self._read:
            return False, []
        page = [e for e in eventlog.read_with_positions(self._store, self._read) if e[0] <= judged]
        chosen = self._filter.choose(self._lane, [event for _, event in page])
        records: list[bytes] = []
        room = BATCH_BYTES
        for position, event in page:
            if record := chosen.get(event.id):
                body = msgspec.msgpack.encode(record)
                if (room := room - len(body)) < 0 and records:
                    break
                records.append(body)
            self._read = position
        return bool(page), records

    def must_report_position(self) -> bool:
        return self._read > self._sent and time.monotonic() - self._last_sent > _IDLE_SECONDS
