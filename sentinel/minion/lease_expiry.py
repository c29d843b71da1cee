"""Ends leases on time. Each kind that is in use gets a thread, so none waits for another."""

import threading
import time
from functools import partial

from sentinel.core.workers import Workers
from sentinel.host.containment import lease_store
from sentinel.host.containment.lease_manager import WATCH_INTERVAL
from sentinel.minion.services import MinionServices


class LeaseExpiry:
    """Starts an expiry thread for each kind of lease, when the first of that kind is taken."""

    def __init__(self, services: MinionServices, workers: Workers) -> None:
        self._leases = services.leases
        self._workers = workers
        self._changed: dict[str, threading.Event] = {}
        self._new_kind = threading.Event()
        self.wake = self._new_kind.set
        services.store.listen(lease_store.TOPIC, self._note)

    def _note(self, kinds: set[str] | None) -> None:
        for kind in kinds or ():
            self._changed.get(kind, self._new_kind).set()

    def step(self) -> None:
        """Also poll, since a lease that a command takes cannot wake this thread."""
        self._new_kind.clear()
        for kind in self._leases.open_kinds():
            if kind not in self._changed:
                changed = self._changed[kind] = threading.Event()
                step = partial(self._expire_and_wait, kind, changed)
                self._workers.repeat(f"{kind} leases", step, changed.set)
        if not self._workers.stopping.is_set():
            self._new_kind.wait(WATCH_INTERVAL)

    def _expire_and_wait(self, kind: str, changed: threading.Event) -> None:
        leases = self._leases
        leases.reap(kind)
        due = time.monotonic() + leases.seconds_until_due(kind)
        # A new lease may end sooner. The short pause limits the queries in a flood of new leases.
        while changed.wait(due - time.monotonic()) and not self._workers.stopping.wait(0.1):
            changed.clear()
            due = min(due, time.monotonic() + leases.seconds_until_due(kind))
            if due <= time.monotonic():
                break
