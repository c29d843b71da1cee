"""Queues for minions' requests. Each kind of work has its own threads, and minions take turns."""

import threading
from collections import deque
from collections.abc import Callable, Container
from concurrent.futures import Future
from typing import Any, NamedTuple

from sentinel.bus import wire
from sentinel.bus.server import Session
from sentinel.core.secrets.lookups import Results
from sentinel.core.workers import Workers


class Request(NamedTuple):
    session: Session
    message: wire.FromMinion
    #: The secrets that earlier attempts to answer it have looked up.
    secrets: Results


class _Turns:
    """Requests by minion. The minion that has waited longest for its turn comes first.

    It is bounded: a minion has few connections, and each has one open request at most.
    """

    def __init__(self) -> None:
        self._by_minion: dict[str, deque[Request]] = {}

    def add(self, request: Request) -> None:
        earlier = self._by_minion.get(minion := request.session.minion, ())
        self._by_minion[minion] = deque([*(each for each in earlier if each.session.open), request])

    def take(self, except_from: Container[str] = ()) -> Request | None:
        minion = next((each for each in self._by_minion if each not in except_from), None)
        if minion is None:
            return None
        requests = self._by_minion.pop(minion)
        request = requests.popleft()
        if requests:
            self._by_minion[minion] = requests
        return request


class Lane:
    """A queue with threads of its own, which start when needed. A minion gets one at a time."""

    def __init__(
        self, name: str, max_threads: int, workers: Workers, answer: Callable[[Request], None]
    ) -> None:
        self._name, self._workers, self._answer = name, workers, answer
        self._max_threads, self._threads = max_threads, 0
        self._changed = threading.Condition()
        self._waiting = _Turns()
        #: The minions that a thread is working for.
        self._served: set[str] = set()

    def add(self, request: Request) -> None:
        with self._changed:
            self._waiting.add(request)
            self._changed.notify()
            self._keep_a_thread_spare()

    def _keep_a_thread_spare(self) -> None:
        if len(self._served) == self._threads < self._max_threads:
            self._threads += 1
            self._workers.repeat(self._name, self._step, self._wake)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _step(self) -> None:
        with self._changed:
            while not (request := self._waiting.take(except_from=self._served)):
                if self._workers.stopping.is_set():
                    return
                self._changed.wait()
            self._served.add(minion := request.session.minion)
            self._keep_a_thread_spare()
        try:
            if request.session.open:
                self._answer(request)
        finally:
            with self._changed:
                self._served.remove(minion)
                self._changed.notify()


class ParkedRequests:
    """Requests that wait, with no thread, for a look-up that another request has started."""

    def __init__(self, resume: Callable[[Request], None]) -> None:
        self._resume = resume
        self._lock = threading.Lock()
        self._by_lookup: dict[Future[Any], _Turns] = {}

    def add(self, request: Request, lookup: Future[Any]) -> None:
        with self._lock:
            is_first = lookup not in self._by_lookup
            self._by_lookup.setdefault(lookup, _Turns()).add(request)
        if is_first:
            lookup.add_done_callback(self._resume_all)

    def _resume_all(self, lookup: Future[Any]) -> None:
        with self._lock:
            parked = self._by_lookup.pop(lookup)
        while request := parked.take():
            self._resume(request)
