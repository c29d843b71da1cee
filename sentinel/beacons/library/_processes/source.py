"""One thread follows processes for all beacons, and each beacon's source takes events from it."""

import logging
import os
import select
import threading
from functools import cache
from typing import Protocol

from sentinel.beacons.context import BeaconContext
from sentinel.beacons.library._processes.connector import Unavailable
from sentinel.beacons.library._processes.facts import Fact, Method
from sentinel.beacons.library._processes.kernel_feed import KernelFeed
from sentinel.beacons.library._processes.polling_feed import PollingFeed
from sentinel.core.wakeup import Wakeup
from sentinel.model.errors import SentinelError, explain
from sentinel.model.records import Record
from sentinel.model.values import Data, normalise
from sentinel.plugin.beacons import Reading, Watch

MAX_WAITING = 10_000
_BATCH = 500


log = logging.getLogger(__name__)

#: A netlink connector socket, by descriptor, for a minion outside the host's network namespace.
SOCKET_VARIABLE = "SENTINEL_PROCESS_SOCKET"
#: A pid. Only it and its descendants are reported.
ROOT_VARIABLE = "SENTINEL_PROCESS_ROOT"


def _number_in(variable: str) -> int | None:
    if (text := os.environ.get(variable)) and not text.isdecimal():
        raise SentinelError(f"{variable} is {text!r}, not a number", hint="correct it or unset it")
    return int(text) if text else None


def _open_feed(method: Method) -> KernelFeed | PollingFeed:
    root = _number_in(ROOT_VARIABLE)
    if method == "polling":
        return PollingFeed(None, root)
    try:
        return KernelFeed(_number_in(SOCKET_VARIABLE), root)
    except Unavailable as error:
        problem = (
            f"the kernel's process events are not available ({error.message}), so it polls and "
            "misses short-lived processes; run as root in the host's namespaces, "
            "or accept this with `method: polling`"
        )
        return PollingFeed(problem, root)


class _Listener:
    """The thread that reads a feed. It runs while it has subscribers."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._lock = threading.Lock()
        self._subscribers: tuple[_Source, ...] = ()
        self._running: tuple[KernelFeed | PollingFeed, Wakeup, threading.Thread] | None = None

    def subscribe(self, subscriber: "_Source") -> KernelFeed | PollingFeed:
        with self._lock:
            if self._running and not self._running[2].is_alive():
                self._stop()
            if self._running:
                self._subscribers += (subscriber,)
                return self._running[0]
            feed, wakeup = _open_feed(self._method), Wakeup()
            self._subscribers = (subscriber,)
            thread = threading.Thread(
                target=self._run, args=(feed, wakeup), name="process listener", daemon=True
            )
            self._running = (feed, wakeup, thread)
            thread.start()
            return feed

    def unsubscribe(self, subscriber: "_Source") -> None:
        with self._lock:
            self._subscribers = tuple(s for s in self._subscribers if s is not subscriber)
            if not self._subscribers:
                self._stop()

    def _stop(self) -> None:
        if self._running:
            (feed, wakeup, thread), self._running = self._running, None
            wakeup.signal()
            thread.join()
            feed.close()
            wakeup.close()

    def _run(self, feed: KernelFeed | PollingFeed, wakeup: Wakeup) -> None:
        poller, stop = select.poll(), wakeup.fileno()
        for descriptor in (*feed.descriptors, stop):
            poller.register(descriptor, select.POLLIN)
        try:
            while stop not in dict(poller.poll(feed.longest_wait() * 1000)):
                for fact in feed.read():
                    for subscriber in self._subscribers if fact.process.watched else ():
                        subscriber.on_fact(fact)
                losses, feed.losses = feed.losses, []
                for subscriber in self._subscribers:
                    subscriber.after_facts(losses)
        except Exception as error:
            log.exception("the process listener failed")
            for subscriber in self._subscribers:
                subscriber.fail(explain(error))


#: The one listener for each method. Call it while configuring, before threads could race.
_shared_listener = cache(_Listener)


class Reporter(Protocol):
    """Decides which facts a beacon reports. It returns events, each with its `tag`."""

    def on_fact(self, fact: Fact) -> list[Data]: ...

    def delayed_events(self) -> list[Data]: ...


def process_beacon(reporter: Reporter, method: Method) -> Watch:
    listener = _shared_listener(method)
    return Watch(lambda _, context: _Source(listener, reporter, context))


class _Source:
    """A queue of events. The listener's thread calls `on_fact`, `after_facts` and `fail`."""

    def __init__(self, listener: _Listener, reporter: Reporter, context: BeaconContext) -> None:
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
        self.description = self._feed.description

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

    def problem(self) -> str | None:
        return self._feed.problem

    def close(self) -> None:
        self._listener.unsubscribe(self)
