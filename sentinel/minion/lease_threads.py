"""The minion's threads that follow its leases: they end them, and pass blocks on to web servers."""

import threading
import time
from functools import partial

from sentinel.core.workers import Workers
from sentinel.host.containment import lease_store
from sentinel.host.containment.lease_manager import WATCH_INTERVAL
from sentinel.minion.services import MinionServices


class LeaseExpiry:
    """Ends leases on time. Each kind that is in use gets a thread, so none waits for another."""

    def __init__(self, services: MinionServices, workers: Workers) -> None:
        self._leases = services.leases
        self._workers = workers
        self._changed: dict[str, threading.Event] = {}
        self._new_kind = threading.Event()
        self.wake = self._new_kind.set
        services.store.listen(lease_store.TOPIC, self._on_leases_changed)

    def _on_leases_changed(self, kinds: set[str] | None) -> None:
        for kind in kinds or ():
            self._changed.get(kind, self._new_kind).set()

    def step(self) -> None:
        """Start a thread for each new kind of lease. It polls, as a command cannot wake it."""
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


class ServerBlockUpdates:
    """Updates nginx and HAProxy after the blocks have changed, if they are enforcers."""

    #: An update reads every lease, so in a flood it may take only this share of the time.
    _SHARE = 0.2

    def __init__(self, services: MinionServices) -> None:
        self._services = services
        self._changed, self._stopping = threading.Event(), threading.Event()
        services.store.listen(lease_store.TOPIC, lambda _: self._changed.set())

    def wake(self) -> None:
        self._stopping.set()
        self._changed.set()

    def step(self) -> None:
        if not self._services.config.has_server_enforcers:
            self._stopping.wait(WATCH_INTERVAL)
            return
        blocks = self._services.server_blocks
        has_changed = self._changed.wait(min(WATCH_INTERVAL, blocks.seconds_until_due()))
        if self._stopping.is_set() or (not has_changed and blocks.seconds_until_due()):
            return
        self._changed.clear()
        began = time.thread_time()
        blocks.update(may_wait=True)
        self._services.report_problems("enforcers", blocks.problems)
        self._stopping.wait(max(0.05, (time.thread_time() - began) / self._SHARE))
