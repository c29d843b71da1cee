"""Keeps rules' windows in the store, so that they survive a restart and can be many."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec

from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.core.store.database import Transaction
from sentinel.model.events import Event
from sentinel.model.values import to_json
from sentinel.reactor.correlation import Slot
from sentinel.reactor.windows import Window

#: An idle window is kept this much longer than its rule needs, for a minion that is offline.
BACKLOG_GRACE = 86400
_DUE_AT_ONCE = 500
#: An event is kept this much longer than its window, since a backlog has old event times.
_EVENT_GRACE = 600

_decode = msgspec.json.Decoder(Window).decode


class _ChangedWindow(NamedTuple):
    window: Window
    lifetime: float
    due: float | None


class StoredMemory(ABC):
    """Gathers the changes of one batch of events, to be committed with its cursor and jobs."""

    def __init__(self, db: Reader) -> None:
        self._db = db
        self._changed: dict[Slot, _ChangedWindow] = {}
        self._loaded: dict[Slot, str | None] = {}

    def load(self, slots: Iterable[Slot]) -> None:
        """Read these windows with one query for each rule, since a query costs more than a row."""
        keys_by_rule = defaultdict[str, list[str]](list)
        for rule, key in set(slots):
            keys_by_rule[rule].append(key)
        sql = "SELECT key, state FROM windows WHERE rule = ? AND key IN"
        for rule, keys in keys_by_rule.items():
            states: dict[str, str] = dict(query_among(self._db, sql, keys, rule))
            self._loaded.update(((rule, key), states.get(key)) for key in keys)

    def window(self, slot: Slot) -> Window:
        if slot in self._changed:
            return self._changed[slot].window
        if slot not in self._loaded:
            self.load([slot])
        return _decode(stored) if (stored := self._loaded[slot]) else Window()

    def save(self, slot: Slot, window: Window, lifetime: float, due: float | None = None) -> None:
        self._changed[slot] = _ChangedWindow(window, lifetime, due)
        if due is not None:
            self.soonest = min(self.soonest, due)

    @cached_property
    def soonest(self) -> float:
        sql = "SELECT MIN(due) FROM windows WHERE due IS NOT NULL"
        return float(scalar(self._db, sql, default=math.inf))

    def due(self, now: float) -> list[tuple[Slot, float]]:
        if now < self.soonest:
            return []
        sql = "SELECT rule, key, due FROM windows WHERE due IS NOT NULL ORDER BY due LIMIT ?"
        rows = self._db.query(sql, _DUE_AT_ONCE + len(self._changed))
        dues = {(rule, key): due for rule, key, due in rows}
        dues |= {slot: changed.due for slot, changed in self._changed.items()}
        waiting = sorted((due, slot) for slot, due in dues.items() if due is not None)
        self.soonest = next((due for due, _ in waiting if due > now), now if waiting else math.inf)
        return [(slot, due) for due, slot in waiting if due <= now]

    @abstractmethod
    def events(self, ids: Sequence[str]) -> list[Event]:
        """Those of the events that are still kept, in the order asked for."""

    def write(self, tx: Transaction) -> None:
        now = time.time()
        tx.insert_many(
            "windows",
            "rule, key, expires, state, due",
            [
                (*slot, now + lifetime + BACKLOG_GRACE, to_json(window), due)
                for slot, (window, lifetime, due) in self._changed.items()
            ],
            "ON CONFLICT (rule, key) DO UPDATE "
            "SET expires = excluded.expires, state = excluded.state, due = excluded.due",
        )


class SelfContainedMemory(StoredMemory):
    """Also keeps the events in its windows, since a minion or a replay has no event log."""

    def __init__(self, db: Reader) -> None:
        super().__init__(db)
        self._recent: dict[str, tuple[Event, float]] = {}

    def remember_event(self, event: Event, lifetime: float) -> None:
        self._recent[event.id] = event, time.time() + lifetime + _EVENT_GRACE

    def events(self, ids: Sequence[str]) -> list[Event]:
        rows = query_among(self._db, "SELECT id, body FROM sightings WHERE id IN", ids)
        by_id = {id: msgspec.msgpack.decode(body, type=Event) for id, body in rows}
        by_id |= {id: self._recent[id][0] for id in ids if id in self._recent}
        return [by_id[id] for id in ids if id in by_id]

    def write(self, tx: Transaction) -> None:
        super().write(tx)
        rows = [(id, until, msgspec.msgpack.encode(e)) for id, (e, until) in self._recent.items()]
        replacing = (
            "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, body = excluded.body"
        )
        tx.insert_many("sightings", "id, expires, body", rows, replacing)
