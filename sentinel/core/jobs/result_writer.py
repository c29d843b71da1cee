"""Stores jobs' results on a thread of its own, so that many share a commit."""

import threading
from collections.abc import Callable, Mapping

from sentinel.core.workers import Workers
from sentinel.model.jobs import Result

#: While this many results are unwritten, as on a full disk, a job that ends has to wait.
_MAX_UNWRITTEN = 100
#: A lone result is written at once. Those that follow it are gathered for this long.
_GATHERING_SECONDS = 0.015


class ResultWriter:
    def __init__(self, workers: Workers, store: Callable[[dict[str, Result]], object]) -> None:
        self._workers = workers
        self._store = store
        self._unwritten: dict[str, Result] = {}
        self._changed = threading.Condition()

    def __contains__(self, jid: object) -> bool:
        """Whether this job has ended, although the store does not say so yet."""
        return jid in self._unwritten

    def add(self, results: Mapping[str, Result]) -> None:
        is_stopping = self._workers.stopping.is_set
        with self._changed:
            self._changed.wait_for(lambda: len(self._unwritten) < _MAX_UNWRITTEN or is_stopping())
            self._unwritten.update(results)
            self._changed.notify_all()
        if is_stopping():
            self._workers.persist("results", self._write)

    def start(self) -> None:
        self._workers.repeat("results", self._step, self._wake)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
        # The thread may already have seen that the daemon is stopping.
        self._workers.once("results", lambda: self._workers.persist("results", self._write))

    def _step(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._unwritten or self._workers.stopping.is_set())
        self._write()
        self._workers.stopping.wait(_GATHERING_SECONDS)

    def _write(self) -> None:
        if results := self._unwritten.copy():
            self._store(results)
            with self._changed:
                for jid in results:
                    self._unwritten.pop(jid, None)
                self._changed.notify_all()
