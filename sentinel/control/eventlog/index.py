"""The log's search index and hourly counts. Both are updated later, so they do not slow intake."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store
from sentinel.core.store.schema import counter, set_counter
from sentinel.model.events import Event

#: The index points to stretches of the log of this many bytes, so a common term takes few rows.
STRETCH = 8 << 10
_STRETCHES_AT_ONCE = 64
_INDEXED_COUNTER = "indexed stretches"
_KEPT_HOURS = 366 * 24
_MAX_PARTS = 12


def term(kind: str, value: str) -> str:
    return f"{kind} {value[:80]}".replace("\0", "")


def tag_terms(parts: Iterable[str]) -> list[str]:
    return [term("tag", part) for part in parts if part and part != "sentinel"]


def addresses_of(event: Event) -> list[str]:
    found = (event.data.get(key) for key in ("address", "source", "subject"))
    return [each for each in found if isinstance(each, str)]


def _terms(event: Event) -> Iterator[str]:
    parts = event.tag.split("/")
    yield from tag_terms(parts[:_MAX_PARTS])
    # The remaining parts are not indexed, so every search by tag must look at this event.
    if len(parts) > _MAX_PARTS:
        yield term("tag", "/")
    yield term("origin", event.origin)
    yield from (term("address", each) for each in addresses_of(event))


def _counts(events: Iterable[Event]) -> Counter[tuple[int, str]]:
    counts: Counter[tuple[int, str]] = Counter()
    for event in events:
        counts[hour := int(event.received // 3600), "events"] += 1
        match event.tag.split("/", 4):
            case ["sentinel", "rule", rule, "fired" | "observed" | "held" | "refused" as outcome]:
                counts[hour, f"rule/{rule}/{outcome}"] += 1
            case ["sentinel", "lease", _, "started"]:
                counts[hour, "leases"] += 1
    return counts


def indexed(db: Reader) -> int:
    """The first stretch that is not in the index."""
    return max(counter(db, _INDEXED_COUNTER), log.tail(db) // STRETCH)


def catch_up(store: Store) -> bool:
    """Index the next complete stretches. Return False if there was none."""
    first = indexed(store)
    if (end := min(first + _STRETCHES_AT_ONCE, log.head(store) // STRETCH)) <= first:
        return False
    events_by_position = log.read_back(store, first * STRETCH, end * STRETCH, 1 << 30)
    rows = {(each, at // STRETCH) for at, event in events_by_position for each in _terms(event)}
    counts = _counts(event for _, event in events_by_position)
    with store.transaction() as tx:
        if counter(tx, _INDEXED_COUNTER) > first:
            return True
        sql = "INSERT INTO event_terms VALUES (?, ?) ON CONFLICT DO NOTHING"
        tx.execute_many(sql, sorted(rows))
        tx.execute_many(
            "INSERT INTO hourly VALUES (?, ?, ?) "
            "ON CONFLICT (hour, name) DO UPDATE SET count = hourly.count + excluded.count",
            [(*key, count) for key, count in counts.items()],
        )
        set_counter(tx, _INDEXED_COUNTER, end)
        tx.execute("DELETE FROM hourly WHERE hour < ?", int(time.time() // 3600) - _KEPT_HOURS)
    return True


def hourly(db: Reader, first_hour: int) -> Counter[tuple[int, str]]:
    """Counts by hour since 1970 and by name. They are too low while the index is far behind."""
    rows = db.query("SELECT hour, name, count FROM hourly WHERE hour >= ?", first_hour)
    newest = (event for _, event in log.read_back(db, indexed(db) * STRETCH, 1 << 62))
    counts = Counter({(hour, name): count for hour, name, count in rows}) + _counts(newest)
    return Counter({key: count for key, count in counts.items() if key[0] >= first_hour})
