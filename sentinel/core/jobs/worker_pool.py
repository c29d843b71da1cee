"""Runs stored jobs, oldest first, on threads that exist only while there is work."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from sentinel.core.store.connection import StoreError
from sentinel.core.workers import Workers

log = logging.getLogger(__name__)

_IDLE_SECONDS = 30


class Numbered(Protocol):
    @property
    def seq(self) -> int: ...


Work = TypeVar("Work", bound=Numbered)


class WorkerPool(Generic[Work]):
    """Up to `width` threads that fetch stored work and run it. Call `wake` when there is more."""

    def __init__(
        self,
        name: str,
        width: int,
        workers: Workers,
        fetch: Callable[[int], Sequence[Work]],
        run: Callable[[Work], None],
    ) -> None:
        """`fetch` gives one page of the work after a sequence number."""
        self._name = name
        self._width = width
        self._workers = workers
        self._fetch = fetch
        self._run = run
        self._changed = threading.Condition()
        self._ready: deque[Work] = deque()
        self._last_fetched_seq = 0
        self._maybe_more = False
        self._threads = self._idle = 0

    def wake(self) -> None:
        with self._changed:
            self._maybe_more = True
            self._wake_or_start_thread()

    def _wake_or_start_thread(self) -> None:
        if self._idle:
            self._changed.notify()
        elif self._threads < self._width and not self._workers.stopping.is_set():
            threading.Thread(target=self._run_thread, name=self._name, daemon=True).start()
            self._threads += 1

    def _run_thread(self) -> None:
        try:
            while work := self._wait_for_work():
                self._run(work)
        finally:
            with self._changed:
                self._threads -= 1
                # Work may have come since this thread gave up, and `drain` may be waiting.
                if self._workers.stopping.is_set():
                    self._changed.notify_all()
                elif self._ready or self._maybe_more:
                    self._wake_or_start_thread()

    def _wait_for_work(self) -> Work | None:
        with self._changed:
            while not self._workers.stopping.is_set():
                if self._ready:
                    work = self._ready.popleft()
                    if self._ready or self._maybe_more:
                        self._wake_or_start_thread()
                    return work
                if self._maybe_more:
                    self._refill()
                    continue
                self._idle += 1
                woken = self._changed.wait(_IDLE_SECONDS)
                self._idle -= 1
                if not woken:
                    break
        return None

    def _refill(self) -> None:
        try:
            page = self._fetch(self._last_fetched_seq)
        except StoreError as error:
            log.error("%s: %s; trying again", self._name, error)
            self._changed.wait(1)
            return
        self._ready.extend(page)
        self._last_fetched_seq = page[-1].seq if page else self._last_fetched_seq
        self._maybe_more = bool(page)

    def drain(self, deadline: float) -> None:
        """Once the workers are stopping, give running work until `deadline` to finish."""
        with self._changed:
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._threads, deadline - time.monotonic())
