"""The master's append-only event log."""

import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from sentinel.control.audit import entries
from sentinel.core.secrets.masking import known_secrets
from sentinel.core.secrets.patterns import mask_event
from sentinel.core.store.connection import Reader, Row, query_among, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.model.errors import Refused, brief
from sentinel.model.events import NO_CAUSE, Cause, Event, master_event
from sentinel.model.names import MASTER
from sentinel.model.values import Data

TOPIC = "events"

_COLUMNS = "position, id, tag, time, origin, data, received, cause, depth"
#: Roughly what a row and its index entry take beyond tag and data.
_ROW_OVERHEAD = 200
_PAGE_EVENTS = 500
_PAGE_BYTES = 1 << 20
_COUNTED_EXACTLY = 20_000

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class Page(NamedTuple):
    events: list[Event]
    #: The position from which to continue reading.
    end: int


def append(tx: Transaction, event: Event) -> None:
    """Add an event, unless one with its id is already there. It may also be audited."""
    _defer(tx, event, is_own=True)


def emit(
    tx: Transaction,
    tag: str,
    data: Data,
    cause: Cause = NO_CAUSE,
    *,
    id: str | None = None,
    origin: str = MASTER,
) -> None:
    """Add one of the master's own events. With a fixed `id`, adding it again does nothing."""
    append(tx, master_event(tag, data, cause, id=id, origin=origin))


def append_external(tx: Transaction, event: Event) -> None:
    """Add an event whose tag a user or a rule chose. It is never audited, whatever its tag."""
    if event.tag.startswith("sentinel/audit/"):
        hint = "use a tag outside sentinel/audit/"
        raise Refused(f"only the master may publish {brief(event.tag)}", hint=hint)
    _defer(tx, event, is_own=False)


def _defer(tx: Transaction, event: Event, *, is_own: bool) -> None:
    if secrets := known_secrets():
        # The master's own tags are made of names and ids, and are looked up by them.
        tag = event.tag if is_own and event.origin == MASTER else secrets.mask_tag(event.tag)
        event = msgspec.structs.replace(event, tag=tag, data=secrets.mask(event.data))
    if (data := mask_event(event.tag, event.data)) is not event.data:
        event = msgspec.structs.replace(event, data=data)
    # Encoded now, so that bad data fails its own caller and not the whole transaction.
    tx.defer(_write, (event, _encode(event.data), is_own))


def _write(tx: Transaction, events: list[tuple[Event, bytes, bool]]) -> None:
    ids = [event.id for event, _, _ in events]
    seen = {row[0] for row in query_among(tx, "SELECT id FROM events WHERE id IN", ids)}
    position, caused, uncaused, own_events = head(tx), [], [], []
    for event, encoded, is_own in events:
        if event.id in seen:
            continue
        seen.add(event.id)
        position += len(encoded) + len(event.tag) + _ROW_OVERHEAD
        data = encoded.decode()
        row = (position, event.id, event.tag, event.time, event.origin, data, event.received)
        if event.cause is None:
            uncaused.append((*row, event.depth))
        else:
            caused.append((*row, event.cause, event.depth))
        if is_own:
            own_events.append(event)
    if caused or uncaused:
        # Two inserts, since Python's sqlite3 takes longer to bind one null than the rest of a row.
        tx.insert_many("events", _COLUMNS.replace(" cause,", ""), uncaused)
        tx.insert_many("events", _COLUMNS, caused)
        set_counter(tx, "log head", position)
        tx.notify(TOPIC)
        entries.record_events(tx, own_events, partial(by_id, tx))


def head(db: Reader) -> int:
    """The position of the newest event. A position counts the bytes that the log has taken."""
    return counter(db, "log head")


def written_head(tx: Transaction) -> int:
    """The head, with the events that this transaction has added so far."""
    tx.flush()
    return head(tx)


def tail(db: Reader) -> int:
    """The position up to which retention has removed events."""
    return counter(db, "log tail")


def _event_from_row(row: Row) -> Event:
    _, id, tag, time, origin, data, received, cause, depth = row
    return Event(id, tag, time, origin, _decode(data), received, cause, depth)


def _rows_after(db: Reader, after: int) -> list[Row]:
    return db.query(
        f"SELECT {_COLUMNS} FROM events WHERE position > ? AND position <= "
        "(SELECT MIN(position) FROM events WHERE position > ?) + ? ORDER BY position LIMIT ?",
        after,
        after,
        _PAGE_BYTES,
        _PAGE_EVENTS,
    )


def read(db: Reader, after: int) -> Page:
    """The next events, bounded in number and in bytes."""
    rows = _rows_after(db, after)
    return Page([_event_from_row(row) for row in rows], rows[-1][0] if rows else after)


def read_like(db: Reader, after: int, pattern: str) -> Page:
    """The next events whose tags match a pattern of SQL. It may have to scan the whole log."""
    sql = f"SELECT {_COLUMNS} FROM events WHERE position > ? AND tag LIKE ? ORDER BY position"
    rows = db.query(f"{sql} LIMIT ?", after, pattern, _PAGE_EVENTS)
    return Page([_event_from_row(row) for row in rows], rows[-1][0] if rows else after)


def read_with_positions(db: Reader, after: int) -> list[tuple[int, Event]]:
    """Like `read`, but return each event with its position."""
    return [(row[0], _event_from_row(row)) for row in _rows_after(db, after)]


def read_back(
    db: Reader, start: int, end: int, limit: int = _PAGE_EVENTS
) -> list[tuple[int, Event]]:
    """Return the events from `start` up to but excluding `end`, the newest first."""
    sql = f"SELECT {_COLUMNS} FROM events WHERE position >= ? AND position < ?"
    rows = db.query(f"{sql} ORDER BY position DESC LIMIT ?", start, end, limit)
    return [(row[0], _event_from_row(row)) for row in rows]


def read_at(db: Reader, positions: Sequence[int]) -> tuple[list[tuple[int, Event]], int]:
    """The events still stored at these positions, the newest first, and the size of their data."""
    # As parameters, many numbers take PostgreSQL's driver longer than the query does.
    sql = f"SELECT {_COLUMNS} FROM events WHERE position IN ({','.join(map(str, positions))})"
    rows = db.query(f"{sql} ORDER BY position DESC")
    return [(row[0], _event_from_row(row)) for row in rows], sum(len(row[5]) for row in rows)


def lag(db: Reader, cursor: str) -> tuple[int, float]:
    """How many events a cursor has yet to pass, and the age of the first.

    A large number is an estimate, from the size of the first of them.
    """
    position = scalar(db, "SELECT position FROM cursors WHERE name = ?", cursor, default=0)
    after = max(position, tail(db))
    first = "SELECT position, received FROM events WHERE position > ? ORDER BY position LIMIT ?"
    sql = f"SELECT COUNT(*), MAX(position), MIN(received) FROM ({first}) AS unread"
    ((count, end, oldest),) = db.query(sql, after, _COUNTED_EXACTLY)
    if count == _COUNTED_EXACTLY:
        count = round(count * (head(db) - after) / (end - after))
    return count, max(0, time.time() - oldest) if count else 0


def by_id(db: Reader, ids: Sequence[str]) -> list[Event]:
    """Return the events with these ids that are still stored, in the order of `ids`."""
    rows = query_among(db, f"SELECT {_COLUMNS} FROM events WHERE id IN", ids)
    found = {row[1]: row for row in rows}
    return [_event_from_row(found[id]) for id in ids if id in found]


def caused_by(db: Reader, event_id: str, limit: int) -> list[Event]:
    sql = f"SELECT {_COLUMNS} FROM events WHERE cause = ? ORDER BY position LIMIT ?"
    return [_event_from_row(row) for row in db.query(sql, event_id, limit)]


def caused_by_any(db: Reader, event_ids: Sequence[str], limit: int) -> list[Event]:
    """For a few events. If they have more effects than `limit`, it returns the latest."""
    if not event_ids:
        return []
    sql = f"SELECT {_COLUMNS} FROM events WHERE cause IN ({','.join('?' * len(event_ids))})"
    # `+ 0` keeps the planner on the index of causes.
    rows = db.query(f"{sql} ORDER BY position + 0 DESC LIMIT ?", *event_ids, limit)
    return [_event_from_row(row) for row in reversed(rows)]


def position_of(db: Reader, event_id: str) -> int | None:
    position: int | None = scalar(db, "SELECT position FROM events WHERE id = ?", event_id)
    return position


def is_new(db: Reader, event_id: str) -> bool:
    return position_of(db, event_id) is None


def position_at(db: Reader, instant: float) -> int:
    """The position after which events were received at or after `instant`, by binary search."""
    low, high = tail(db), head(db)
    while low < high:
        middle = (low + high) // 2
        sql = "SELECT position, received FROM events WHERE position > ? ORDER BY position LIMIT 1"
        rows = db.query(sql, middle)
        if rows and rows[0][1] < instant:
            low = rows[0][0]
        else:
            high = middle
    return low


class Follower:
    """Reads the log from a position, and waits for a commit when there is nothing new.

    It holds no queue, so a stalled reader uses no memory and delays no one.
    """

    def __init__(self, store: Store, position: int) -> None:
        self.position = position
        self._store = store
        self._has_new_events = threading.Event()
        self.close = store.listen(TOPIC, lambda _: self.wake())

    def wake(self) -> None:
        self._has_new_events.set()

    def peek(self, timeout: float | None) -> Page:
        """The next page, or an empty one if none comes in time."""
        self._has_new_events.clear()
        page = read(self._store, self.position)
        if not page.events and self._has_new_events.wait(timeout):
            page = read(self._store, self.position)
        return page

    def take(self, timeout: float | None) -> list[Event]:
        events, self.position = self.peek(timeout)
        return events
