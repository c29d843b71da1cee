"""Runs one forwarder: a cursor into the log that moves on only when a batch is settled."""

import logging
import threading
import time
from collections.abc import Sequence

from sentinel.control.eventlog import cursors
from sentinel.control.eventlog import log as eventlog
from sentinel.core.store.database import Store
from sentinel.master.delivery.destinations import Forwarder
from sentinel.master.delivery.outcomes import Attempt, Undelivered
from sentinel.master.delivery.redaction import Redactor
from sentinel.master.forwarders import records
from sentinel.master.forwarders.encoder import EventEncoder
from sentinel.model.errors import explain
from sentinel.model.events import Event
from sentinel.model.values import printable
from sentinel.plugin.forwarders import Item

log = logging.getLogger(__name__)


class _Batch:
    def __init__(self, start: int, revived: Sequence[Event] = ()) -> None:
        self.start = self.end = start
        self.revived = revived
        self.items: list[Item] = []
        self.size = self.sent = 0
        self.dead: list[tuple[Event, str]] = []


class ForwarderWorker:
    def __init__(
        self, store: Store, forwarder: Forwarder, redactor: Redactor, stopping: threading.Event
    ) -> None:
        self._store, self._name, self._selection = store, forwarder.name, forwarder.selection
        self._redactor, self._stopping = redactor, stopping
        self._sink = forwarder.open(forwarder.settings)
        self._packer = EventEncoder(forwarder, self._sink, redactor)
        self._cursor = cursors.claim(store, records.cursor_name(self._name))
        self._follower = eventlog.Follower(store, self._cursor.position)
        #: Kept until it is committed, so that a store that is away makes nothing go twice.
        self._batch: _Batch | None = None
        self._failures = 0
        self._health: tuple[str, str] | None = None
        self._nudged = threading.Event()
        self._nudged.set()
        store.listen(
            records.TOPIC, lambda names: self.wake() if not names or self._name in names else None
        )

    def wake(self) -> None:
        self._nudged.set()
        self._follower.wake()

    def step(self) -> None:
        self._batch = batch = self._batch or self._gather()
        if batch.items:
            self._send(batch)
        elif batch.end > batch.start or batch.revived:
            self._commit(batch)
        else:
            self._batch = None

    def _gather(self) -> _Batch:
        selection, follower = self._selection, self._follower
        if self._nudged.is_set():
            follower.position = self._cursor.stored(self._store)
            if revived := records.to_try_again(self._store, self._name, selection.batch_size):
                batch = _Batch(follower.position, revived)
                for event in revived:
                    self._take(batch, event, chosen=True)
                return batch
            self._nudged.clear()
        batch = _Batch(follower.position)
        if not follower.peek(5).events:
            return batch
        if eventlog.head(self._store) - batch.start < selection.batch_bytes // 4:
            # Lets a batch fill, and keeps out of the way of the reaction to these very events.
            self._stopping.wait(selection.batch_wait)
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and (
            page := eventlog.read_placed(self._store, batch.end)
        ):
            for batch.end, event in page:
                self._take(batch, event)
                if len(batch.items) >= selection.batch_size or batch.size >= selection.batch_bytes:
                    return batch
        return batch

    def _take(self, batch: _Batch, event: Event, *, chosen: bool = False) -> None:
        try:
            if chosen or self._packer.wants(event):
                batch.items.append(item := self._packer.pack(event))
                batch.size += len(item.payload)
        except Exception as error:
            batch.dead.append((event, f"it could not be prepared: {explain(error)[:300]}"))

    def _send(self, batch: _Batch) -> None:
        self._store.require_membership()
        try:
            outcomes = self._sink.send(batch.items)
        except Undelivered as error:
            outcomes = [error.attempt]
        left, trouble = [], None
        for item, outcome in zip(batch.items, outcomes, strict=False):
            if outcome.verdict == "done":
                batch.sent += 1
            elif outcome.verdict == "dead":
                batch.dead.append((item.event, self._redactor.value(outcome.detail)))
            else:
                left.append(item)
                trouble = outcome if not trouble or outcome.verdict == "hold" else trouble
        batch.items = left + batch.items[len(outcomes) :]
        if trouble:
            self._rest(trouble, progressed=len(left) < len(outcomes))
        elif pause := outcomes[-1].retry_after:
            self._stopping.wait(pause)

    def _rest(self, trouble: Attempt, *, progressed: bool) -> None:
        self._failures = 1 if progressed else self._failures + 1
        health = (
            "retrying" if trouble.verdict == "retry" else "held",
            self._redactor.value(trouble.detail),
        )
        if health != self._health:
            log.warning("forwarder %s is %s: %s", self._name, health[0], printable(health[1]))
            with self._store.transaction() as tx:
                records.set_health(tx, self._name, *health)
            self._health = health
        self._stopping.wait(trouble.wait(self._failures))

    def _commit(self, batch: _Batch) -> None:
        works = batch.sent and self._health != ("ok", "")
        with self._store.transaction() as tx:
            # An operator may have moved it back, or a commit that seemed to fail has moved it on.
            moved = self._cursor.advance(tx, batch.start, batch.end)
            position = batch.end if moved else self._cursor.stored(tx)
            records.forget(tx, self._name, [event.id for event in batch.revived])
            records.bury(tx, self._name, batch.dead)
            records.count_sent(tx, self._name, batch.sent)
            if works:
                records.set_health(tx, self._name, "ok", "")
        self._follower.position, self._batch = position, None
        if works:
            self._health, self._failures = ("ok", ""), 0
