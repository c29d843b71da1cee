"""What is stored about each forwarder: its health, its counts and its dead letters."""

import time
from collections.abc import Collection, Iterator, Sequence

import msgspec

from sentinel.control.eventlog import log
from sentinel.control.pruning import Rows
from sentinel.core.store.connection import Reader, distinct_values_sql, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.events import Event
from sentinel.model.units import format_time
from sentinel.model.values import Data, normalise, to_json

#: Notified with a forwarder's name when an operator has given it something to do.
TOPIC = "forwarders"
MAX_DEAD_LETTERS = 100_000
_CURSOR = "forwarder "


def cursor_name(name: str) -> str:
    return _CURSOR + name


def _registered(db: Reader) -> set[str]:
    return {name for (name,) in db.query("SELECT name FROM forwarders")}


def register(store: Store, starts: dict[str, int]) -> None:
    if starts.keys() - _registered(store):
        with store.transaction() as tx:
            for name in starts.keys() - _registered(tx):
                tx.execute("INSERT INTO cursors VALUES (?, ?, 0)", cursor_name(name), starts[name])
                tx.execute("INSERT INTO forwarders (name) VALUES (?)", name)


def remove_all_but(store: Store, names: Collection[str]) -> None:
    """Remove the other forwarders' cursors, which would otherwise keep old events for ever."""
    if gone := _registered(store) - set(names):
        with store.transaction() as tx:
            for name in gone:
                tx.execute("DELETE FROM cursors WHERE name = ?", cursor_name(name))
                tx.execute("DELETE FROM forwarders WHERE name = ?", name)


def announce(tx: Transaction, name: str, what: str, **data: object) -> None:
    log.emit(tx, f"sentinel/forwarder/{name}/{what}", normalise({"forwarder": name, **data}))


def set_health(tx: Transaction, name: str, state: str, error: str) -> None:
    """Store a forwarder's state. Its last error is kept after a recovery."""
    before = scalar(tx, "SELECT state FROM forwarders WHERE name = ?", name)
    tx.execute("UPDATE forwarders SET state = ? WHERE name = ?", state, name)
    if error:
        sql = "UPDATE forwarders SET last_error = ?, last_error_time = ? WHERE name = ?"
        tx.execute(sql, normalise(error), time.time(), name)
    if state != before:
        announce(tx, name, "recovered" if state == "ok" else "failing", state=state, reason=error)


def count_sent(tx: Transaction, name: str, sent: int) -> None:
    if sent:
        tx.execute("UPDATE forwarders SET sent = sent + ? WHERE name = ?", sent, name)


def add_dead_letters(tx: Transaction, name: str, letters: Sequence[tuple[Event, str]]) -> None:
    if not letters:
        return
    tx.execute_many(
        "INSERT INTO dead_letters VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT (forwarder, id) "
        "DO UPDATE SET time = excluded.time, reason = excluded.reason, again = 0",
        [(name, event.id, time.time(), normalise(why), to_json(event)) for event, why in letters],
    )
    from_sql = "FROM dead_letters WHERE forwarder = ?"
    if (excess := scalar(tx, f"SELECT COUNT(*) {from_sql}", name) - MAX_DEAD_LETTERS) > 0:
        oldest = f"SELECT id {from_sql} ORDER BY time LIMIT ?"
        tx.execute(f"DELETE {from_sql} AND id IN ({oldest})", name, name, excess)
    # A destination that refuses this notice too must not cause another.
    if any(not event.tag.startswith("sentinel/forwarder/") for event, _ in letters):
        announce(
            tx, name, "dead", events=len(letters), reason=letters[0][1], dropped=max(excess, 0)
        )


def dead_letters(db: Reader, name: str, limit: int) -> list[Data]:
    from_sql = "FROM dead_letters WHERE forwarder = ?"
    sql = f"SELECT time, reason, event {from_sql} ORDER BY time DESC LIMIT ?"
    return [
        {
            "forwarder": name,
            "time": format_time(at),
            "reason": why,
            "event": msgspec.json.decode(body, type=Event).view(),
        }
        for at, why, body in db.query(sql, name, limit)
    ]


def with_dead_letters(db: Reader) -> list[str]:
    """Those of a forwarder that is no longer set up are kept, for when it comes back."""
    return [name for (name,) in db.query(distinct_values_sql("dead_letters", "forwarder"))]


def count_dead_letters(db: Reader, name: str) -> int:
    return int(scalar(db, "SELECT COUNT(*) FROM dead_letters WHERE forwarder = ?", name))


def settle_dead_letters(store: Store, name: str, *, retry: bool) -> Iterator[int]:
    """Retry or delete the dead letters that there are now. Yield the size of each batch."""
    # One that is refused again meanwhile gets a later time.
    newest = scalar(
        store, "SELECT MAX(time) FROM dead_letters WHERE forwarder = ?", name, default=0
    )
    condition = "forwarder = ? AND time <= ?" + (" AND again = 0" if retry else "")
    rows = Rows("dead_letters", "forwarder, id", condition, (name, newest))
    if retry:
        return rows.update(store, "again = 1", also=lambda tx: tx.notify(TOPIC, name))
    return rows.delete(store)


def dead_letters_to_retry(db: Reader, name: str, limit: int) -> list[Event]:
    sql = "SELECT event FROM dead_letters WHERE forwarder = ? AND again = 1 ORDER BY time LIMIT ?"
    return [msgspec.json.decode(body, type=Event) for (body,) in db.query(sql, name, limit)]


def remove_dead_letters(tx: Transaction, name: str, ids: Collection[str]) -> None:
    tx.execute_many(
        "DELETE FROM dead_letters WHERE forwarder = ? AND id = ?", [(name, id) for id in ids]
    )


def rewind(tx: Transaction, name: str, position: int) -> None:
    """Move a forwarder's cursor back. The running forwarder notices, and goes on from there."""
    tx.execute(
        "UPDATE cursors SET position = ? WHERE name = ? AND position > ?",
        position,
        cursor_name(name),
        position,
    )
    tx.notify(TOPIC, name)


def health(db: Reader, name: str) -> Data:
    columns = ("state", "sent", "last_error", "last_error_time")
    rows = db.query(f"SELECT {', '.join(columns)} FROM forwarders WHERE name = ?", name)
    stored = dict(zip(columns, rows[0] if rows else ("new", 0, None, None), strict=True))
    events, seconds = log.lag(db, cursor_name(name))
    return stored | {
        "last_error_time": stored["last_error_time"] and format_time(stored["last_error_time"]),
        "lag": events,
        "lag_seconds": round(seconds, 3),
        "dead_letters": count_dead_letters(db, name),
    }
