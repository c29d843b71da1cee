"""Ends leases on time. Each kind that is in use gets a thread, so none waits for another."""

import threading
import time
from functools import partial

from sentinel.core.workers import Workers
from sentinel.host.containment import lease_store
from sentinel.host.containment.lease_manager import WATCH_INTERVAL
from sentinel.minion.services import MinionServices


class LeaseExpiry:
    def __init__(self, parts: MinionServices, workers: Workers) -> None:
        self._leases = parts.leases
        self._workers = workers
        self._changed: dict[str, threading.Event] = {}
        self._new_kind = threading.Event()
        self.wake = self._new_kind.set
        parts.store.listen(lease_store.TOPIC, self._note)

    def _note(self, kinds: set[str] | None) -> None:
        for kind in kinds or ():
            self._changed.get(kind, self._new_kind).set()

    def step(self) -> None:
        """It also looks unasked, since a command may have taken a lease."""
        self._new_kind.clear()
        for kind in self._leases.open_kinds():
            if kind not in self._changed:
                changed = self._changed[kind] = threading.Event()
                look = partial(self._look, kind, changed)
                self._workers.repeat(f"{kind} leases", look, changed.set)
        if not self._workers.stopping.is_set():
            self._new_kind.wait(WATCH_INTERVAL)

    def _look(self, kind: str, changed: threading.Event) -> None:
        leases = self._leases
        leases.reap(kind)
        due = time.monotonic() + leases.seconds_until_due(kind)
        # A new lease may end sooner. Under a flood of them, asking once per pause is enough.
        while changed.wait(due - time.monotonic()) and not self._workers.stopping.wait(0.1):
            changed.clear()
            if (
                due := min(due, time.monotonic() + leases.seconds_until_due(kind))
            ) <= time.monotonic():
                break
