"""Carries events from the listener's thread to a beacon's own."""

import threading
from typing import Protocol

from sentinel.beacons.context import BeaconContext
from sentinel.beacons.library._processes.facts import Fact, Method
from sentinel.beacons.library._processes.listener import Listener, shared
from sentinel.model.errors import SentinelError
from sentinel.model.records import Record
from sentinel.model.values import Data, normalise
from sentinel.plugin.beacons import Reading, Watch

MAX_WAITING = 10_000
_BATCH = 500


class Reporter(Protocol):
    """Decides which facts a beacon reports. It returns events, each with its `tag`."""

    def on_fact(self, fact: Fact) -> list[Data]: ...

    def delayed_events(self) -> list[Data]: ...


def process_beacon(reporter: Reporter, method: Method) -> Watch:
    listener = shared(method)
    return Watch(lambda _, context: _Source(listener, reporter, context))


class _Source:
    def __init__(self, listener: Listener, reporter: Reporter, context: BeaconContext) -> None:
        self._listener = listener
        self._reporter = reporter
        self._context = context
        self._lock = threading.Lock()
        self._waiting: list[Record] = []
        self.losses: list[Data] = []
        self._new_losses: list[Data] = []
        self._dropped = 0
        self._failure: str | None = None
        self._woken = threading.Event()
        self.wake = self._woken.set
        if context.has_failed:
            self.losses.append({"reason": "processes were not watched while the beacon restarted"})
        # The listener may call at once, and an event needs the feed's name.
        with self._lock:
            self._feed = listener.subscribe(self)

    def on_fact(self, fact: Fact) -> None:
        self._enqueue(self._reporter.on_fact(fact))

    def after_facts(self, losses: list[Data]) -> None:
        self._enqueue(self._reporter.delayed_events())
        if losses:
            with self._lock:
                self._new_losses += losses
            self.wake()

    def fail(self, reason: str) -> None:
        self._failure = reason
        self.wake()

    def _enqueue(self, events: list[Data]) -> None:
        for event in events:
            with self._lock:
                if len(self._waiting) < MAX_WAITING:
                    data = normalise({**event, "via": self._feed.via})
                    self._waiting.append(self._context.event(data.pop("tag"), data))
                else:
                    self._dropped += 1
            self.wake()

    def read(self) -> Reading:
        with self._lock:
            records, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
            self.losses += self._new_losses
            if self._dropped:
                reason = "they came faster than they could be stored"
                self.losses.append({"events": self._dropped, "reason": reason})
            self._new_losses, self._dropped = [], 0
        if records:
            self.wake()  # There may be more.
        elif self._failure:
            raise SentinelError(f"the process listener failed: {self._failure}")
        return Reading([], records=records)

    def wait(self) -> None:
        self._woken.wait()
        self._woken.clear()

    def position(self) -> str:
        """The kernel keeps no backlog to resume from."""
        return self._feed.via

    def describe(self) -> str:
        return self._feed.description

    def problem(self) -> str | None:
        return self._feed.problem

    def close(self) -> None:
        self._listener.unsubscribe(self)
