"""A daemon's threads. A fault in one is logged and its work tried again; the others go on."""

import logging
import threading
import time
from collections.abc import Callable

from sentinel.core.backoff import Backoff
from sentinel.model.errors import Halt, SentinelError, explain
from sentinel.model.problems import TRANSIENT_GRACE, Problem, problem

log = logging.getLogger(__name__)

#: How long a stopping daemon waits for its threads, and then for its jobs.
STOP_GRACE = 1.0
#: Work that has failed this many times in a row is a health problem.
_FAILURES_TOLERATED = 10


class Workers:
    """Starts a daemon's threads, retries their failed steps with back-off, and stops them."""

    def __init__(self, on_halt: Callable[[Halt], object] = lambda _: None) -> None:
        self._on_halt = on_halt
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._wakers: list[Callable[[], object]] = []
        #: Why each thread keeps failing, by its name.
        self._failing: dict[str, str] = {}

    def repeat(
        self, name: str, step: Callable[[], object], wake: Callable[[], object] | None = None
    ) -> None:
        """Call `step` again and again in a new thread. `wake` ends whatever it is waiting for."""

        def loop() -> None:
            while not self.stopping.is_set():
                self.persist(name, step)

        if wake:
            self._wakers.append(wake)
        self.once(name, loop)

    def once(self, name: str, work: Callable[[], object]) -> None:
        thread = threading.Thread(target=work, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def every(
        self, name: str, interval: float | Callable[[], float], step: Callable[[], object]
    ) -> None:
        pause = interval if callable(interval) else lambda: interval
        self.repeat(name, lambda: self.stopping.wait(pause()) or step())

    def persist(self, name: str, step: Callable[[], object]) -> bool:
        """Call `step` until it succeeds; False if the daemon stops first."""
        backoff = Backoff(0.05, 2)
        while True:
            try:
                step()
                if backoff.failures >= _FAILURES_TOLERATED:
                    self._failing.pop(name, None)
                return True
            except Halt as error:
                self.stopping.set()
                self._on_halt(error)
            except Exception as error:
                if backoff.is_new(reason := explain(error)):
                    expected = isinstance(error, SentinelError | OSError)
                    log.error("%s: %s; trying again", name, reason, exc_info=not expected)
                if backoff.failures + 1 >= _FAILURES_TOLERATED:
                    self._failing[name] = reason
            if self.stopping.wait(backoff.next_delay()):
                return False

    def problems(self) -> list[Problem]:
        return [
            problem(name, f"the thread `{name}` keeps failing: {reason}", grace=TRANSIENT_GRACE)
            for name, reason in self._failing.copy().items()
        ]

    def stop(self) -> None:
        self.stopping.set()
        for wake in self._wakers:
            wake()
        deadline = time.monotonic() + STOP_GRACE
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
