"""Renders a run's templates and resolves its targets, outside the run's transactions.

A step asks for a value before it changes anything. If the value is not ready, the step stays as it
is, and the rest of the turn commits. Another thread then computes all that the turn asked for, and
the run gets a new turn. Nothing here is stored: after a crash, the same values are asked for again.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from sentinel.control.jobs.fleet import Fleet
from sentinel.core.store.connection import StoreError
from sentinel.core.workers import Workers

Value = TypeVar("Value")
#: For each key, its value and None, or None and its error.
_Results = dict[Hashable, tuple[Any, Exception | None]]


class NotRendered(BaseException):
    """The value will be ready in a later turn. It is no `Exception`, as nothing has failed."""


class Renderer:
    """One run's values. Only the thread that advances the run calls its methods."""

    def __init__(
        self,
        fleet: Fleet,
        workers: Workers,
        slots: threading.Semaphore,
        on_done: Callable[[], object],
    ) -> None:
        self._fleet, self._workers, self._slots, self._on_done = fleet, workers, slots, on_done
        self._ready: _Results = {}
        self._asked_for: dict[Hashable, Callable[[], object]] = {}
        self._under_way: Future[_Results] | None = None

    @property
    def is_busy(self) -> bool:
        return self._under_way is not None

    def begin_turn(self) -> None:
        if self._under_way and self._under_way.done():
            self._ready |= self._under_way.result()
            self._under_way = None

    def ask_for(self, key: Hashable, compute: Callable[[], object]) -> None:
        """`compute` runs after this turn has committed, so it must not use the transaction."""
        self._asked_for[key] = compute

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return what `compute` returned, or raise what it raised, or else raise `NotRendered`."""
        self.ask_for(key, compute)
        if key not in self._ready:
            raise NotRendered
        value: Value
        value, error = self._ready[key]
        if error:
            raise error
        return value

    def end_turn(self) -> None:
        """Forget what this turn did not need, and start on what it lacked."""
        asked_for, self._asked_for = self._asked_for, {}
        self._ready = {key: each for key, each in self._ready.items() if key in asked_for}
        missing = {key: compute for key, compute in asked_for.items() if key not in self._ready}
        if missing and not self._under_way:
            self._under_way = Future()
            args = missing, self._under_way
            threading.Thread(target=self._compute, args=args, name="templates", daemon=True).start()

    def _compute(
        self, missing: dict[Hashable, Callable[[], object]], future: Future[_Results]
    ) -> None:
        def compute_all() -> None:
            with self._fleet.remembering({}, may_be_slow=True):
                future.set_result({key: _attempt(compute) for key, compute in missing.items()})

        # A store error is retried here. On the thread of all runs, each run's old error would add
        # a back-off of its own, long after the store is back.
        with self._slots:
            if self._workers.persist("templates", compute_all):
                self._on_done()


def _attempt(compute: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        return compute(), None
    except StoreError:
        raise
    except Exception as error:
        return None, error
