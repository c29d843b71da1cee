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
    """Returns events, each with its `tag`."""

    def see(self, fact: Fact) -> list[Data]: ...

    def look_again(self) -> list[Data]: ...


def process_beacon(judge: Reporter, method: Method) -> Watch:
    listener = shared(method)
    return Watch(lambda _, post: _Source(listener, judge, post))


class _Source:
    def __init__(self, listener: Listener, judge: Reporter, post: BeaconContext) -> None:
        self._listener = listener
        self._judge = judge
        self._post = post
        self._lock = threading.Lock()
        self._waiting: list[Record] = []
        self.losses: list[Data] = []
        self._new_losses: list[Data] = []
        self._turned_away = 0
        self._failure: str | None = None
        self._woken = threading.Event()
        self.wake = self._woken.set
        if post.has_failed:
            self.losses.append({"reason": "processes were not watched while the beacon restarted"})
        # The listener may call at once, and an event needs the feed's name.
        with self._lock:
            self._feed = listener.subscribe(self)

    def see(self, fact: Fact) -> None:
        self._keep(self._judge.see(fact))

    def catch_up(self, losses: list[Data]) -> None:
        self._keep(self._judge.look_again())
        if losses:
            with self._lock:
                self._new_losses += losses
            self.wake()

    def fail(self, reason: str) -> None:
        self._failure = reason
        self.wake()

    def _keep(self, events: list[Data]) -> None:
        for event in events:
            with self._lock:
                if len(self._waiting) < MAX_WAITING:
                    data = normalise({**event, "via": self._feed.via})
                    self._waiting.append(self._post.event(data.pop("tag"), data))
                else:
                    self._turned_away += 1
            self.wake()

    def read(self) -> Reading:
        with self._lock:
            records, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
            self.losses += self._new_losses
            if self._turned_away:
                reason = "they came faster than they could be stored"
                self.losses.append({"events": self._turned_away, "reason": reason})
            self._new_losses, self._turned_away = [], 0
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
