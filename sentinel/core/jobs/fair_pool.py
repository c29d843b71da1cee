"""Runs stored jobs on threads that exist only while there is work. Their sources take turns."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sentinel.core.workers import Workers

#: `fetch` returns this many jobs, or all that there are.
PAGE = 5000
_IDLE_SECONDS = 30
#: Threads beyond a pool's width, so that a source with no job running need not wait for others.
_SPARE_THREADS = 4
#: A source gets a further thread once its latest job has run this long. Quick jobs are quicker on
#: one thread than on many, which would compete for the interpreter's lock.
_QUICK_JOB_SECONDS = 0.005


class Waiting(NamedTuple):
    """A stored job: its sequence number, and who asked for it."""

    seq: int
    source: str


class FairQueue:
    """Sequence numbers, in order within each source. The sources take turns."""

    def __init__(self) -> None:
        self._by_source: dict[str, deque[int]] = {}

    def add(self, jobs: Sequence[Waiting]) -> None:
        for seq, source in jobs:
            self._by_source.setdefault(source, deque()).append(seq)

    def next_source(self, may_run: Callable[[str], bool]) -> str | None:
        return next(filter(may_run, self._by_source), None)

    def take(self, source: str, count: int) -> list[int]:
        """Remove a source's first jobs, and send it to the back."""
        waiting = self._by_source.pop(source)
        taken = [waiting.popleft() for _ in range(min(count, len(waiting)))]
        if waiting:
            self._by_source[source] = waiting
        return taken


class FairPool:
    """Threads that fetch stored jobs and run them. Call `wake` when there are more.

    With a `width` of 1, jobs never overlap.
    """

    def __init__(
        self,
        name: str,
        width: int,
        workers: Workers,
        fetch: Callable[[int], Sequence[Waiting]],
        run: Callable[[list[int]], None],
        batch: int = 1,
    ) -> None:
        """`fetch` gives a page after a sequence number. `run` gets up to `batch` of one source."""
        self._name = name
        self._width = width
        self._max_threads = width + _SPARE_THREADS if width > 1 else 1
        self._workers = workers
        self._fetch = fetch
        self._run = run
        self._batch = batch
        self._changed = threading.Condition()
        self._queue = FairQueue()
        self._running: Counter[str] = Counter()
        self._latest_start: dict[str, float] = {}
        self._last_fetched_seq = 0
        self._maybe_more = self._is_fetching = False
        #: An idle thread is waiting to see whether the running jobs are quick.
        self._is_timing = False
        self._threads = self._idle = 0

    def wake(self) -> None:
        with self._changed:
            self._maybe_more = True
            self._wake_or_start_thread()

    def _has_room(self, source: str) -> bool:
        return source not in self._running or self._running.total() < self._width

    def _may_run(self, source: str) -> bool:
        if source not in self._running:
            return True
        is_slow = time.monotonic() - self._latest_start[source] >= _QUICK_JOB_SECONDS
        return is_slow and self._has_room(source)

    def _must_fetch(self) -> bool:
        return self._maybe_more and not self._is_fetching

    def _must_time(self) -> bool:
        return not self._is_timing and self._queue.next_source(self._has_room) is not None

    def _wake_or_start_thread(self) -> None:
        can_run = self._queue.next_source(self._may_run) is not None
        if not (can_run or self._must_fetch() or self._must_time()):
            return
        if self._idle:
            self._changed.notify()
        elif self._threads < self._max_threads and not self._workers.stopping.is_set():
            threading.Thread(target=self._run_thread, name=self._name, daemon=True).start()
            self._threads += 1

    def _run_thread(self) -> None:
        try:
            while work := self._wait_for_work():
                source, jobs = work
                try:
                    self._run(jobs)
                finally:
                    with self._changed:
                        self._running[source] -= 1
                        if not self._running[source]:
                            del self._running[source], self._latest_start[source]
        finally:
            with self._changed:
                self._threads -= 1
                # Work may have come since this thread gave up, and `drain` may be waiting.
                if self._workers.stopping.is_set():
                    self._changed.notify_all()
                else:
                    self._wake_or_start_thread()

    def _wait_for_work(self) -> tuple[str, list[int]] | None:
        with self._changed:
            while not self._workers.stopping.is_set():
                if self._must_fetch():
                    self._refill()
                if (source := self._queue.next_source(self._may_run)) is not None:
                    self._running[source] += 1
                    self._latest_start[source] = time.monotonic()
                    jobs = self._queue.take(source, self._batch)
                    self._wake_or_start_thread()
                    return source, jobs
                if not self._must_fetch() and not self._wait_while_idle():
                    break
        return None

    def _wait_while_idle(self) -> bool:
        """Return False if this thread is no longer needed."""
        is_timing = self._must_time()
        self._is_timing |= is_timing
        self._idle += 1
        woken = self._changed.wait(_QUICK_JOB_SECONDS if is_timing else _IDLE_SECONDS)
        self._idle -= 1
        self._is_timing &= not is_timing
        return woken or is_timing

    def _refill(self) -> None:
        """Fetch all that is new. The lock is free meanwhile, since a commit waits for `wake`."""
        self._maybe_more, self._is_fetching = False, True
        self._changed.release()
        fetched: list[Waiting] = []
        try:
            self._workers.persist(self._name, lambda: self._fetch_into(fetched))
        finally:
            self._changed.acquire()
            self._is_fetching = False
        self._queue.add(fetched)

    def _fetch_into(self, fetched: list[Waiting]) -> None:
        while page := self._fetch(self._last_fetched_seq):
            fetched += page
            self._last_fetched_seq = page[-1].seq
            if len(page) < PAGE:
                return

    def drain(self, deadline: float) -> None:
        """Once the workers are stopping, give running work until `deadline` to finish."""
        with self._changed:
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._threads, deadline - time.monotonic())
