"""Look-ups that wait for something outside the process, and which threads may wait for them.

A thread that others need, such as one that answers minions, does its work within `lookups_limited`.
A look-up that it may not wait for then raises `LookupDeferred`, and the work is begun again later
or on another thread.
"""

import copy
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from sentinel.model.errors import SentinelError

Value = TypeVar("Value")
#: One piece of work's look-ups, by back end and key. With these, it gets further at each attempt.
Results = dict[tuple[str, Hashable], Future[Any]]


class LookupDeferred(BaseException):
    """The work needs a secret that this thread may not wait for.

    It is no `Exception`, so that a template or a target does not take it for a failure.
    """

    def __init__(self, backend: str, running: Future[Any] | None) -> None:
        self.backend = backend
        #: The same look-up, if another thread is making it now.
        self.running = running


class _Limit(NamedTuple):
    backend: str | None
    results: Results


_limit: ContextVar[_Limit | None] = ContextVar("limit on look-ups", default=None)


@contextmanager
def lookups_limited(backend: str | None, results: Results) -> Iterator[None]:
    """Within the block, wait only for this back end, and only for a look-up of its own."""
    token = _limit.set(_Limit(backend, results))
    try:
        yield
    finally:
        _limit.reset(token)


class Lookups:
    """One back end's running look-ups. Threads that want the same key share one look-up."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self._running: dict[Hashable, Future[Any]] = {}

    def run(self, key: Hashable, read: Callable[[], Value]) -> Value:
        limit = _limit.get()
        future = limit.results.get((self._backend, key)) if limit else None
        future = future or self._join_or_start(key, read, limit)
        if isinstance(error := future.exception(), SentinelError):
            # A copy, since each caller adds its own place to it.
            raise copy.copy(error)
        value: Value = future.result()
        return value

    def _join_or_start(
        self, key: Hashable, read: Callable[[], Any], limit: _Limit | None
    ) -> Future[Any]:
        with self._lock:
            running = self._running.get(key)
            if limit and not running and limit.backend != self._backend:
                raise LookupDeferred(self._backend, None)
            future = self._running.setdefault(key, Future())
        if limit:
            limit.results[self._backend, key] = future
            if running:
                raise LookupDeferred(self._backend, running)
        if not running:
            self._read_into(future, key, read)
        return future

    def _read_into(self, future: Future[Any], key: Hashable, read: Callable[[], Any]) -> None:
        try:
            try:
                value = read()
            finally:
                with self._lock:
                    del self._running[key]
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(value)
