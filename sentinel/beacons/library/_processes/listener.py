"""One thread that follows processes for every beacon that wants them."""

import logging
import os
import select
import threading
from functools import cache
from typing import Protocol

from sentinel.beacons.library._processes.connector import Unavailable
from sentinel.beacons.library._processes.facts import Fact, Method
from sentinel.beacons.library._processes.kernel_feed import KernelFeed
from sentinel.beacons.library._processes.polling_feed import PollingFeed
from sentinel.core.wakeup import Wakeup
from sentinel.model.errors import SentinelError, explain
from sentinel.model.values import Data

log = logging.getLogger(__name__)

#: A netlink connector socket, by descriptor, for a minion outside the host's network namespace.
SOCKET_VARIABLE = "SENTINEL_PROCESS_SOCKET"
#: A pid. Only it and its descendants are reported.
ROOT_VARIABLE = "SENTINEL_PROCESS_ROOT"


class Subscriber(Protocol):
    """Is called on the listener's thread, while the process may still be there to inspect."""

    def on_fact(self, fact: Fact) -> None: ...

    def after_facts(self, losses: list[Data]) -> None:
        """Called after each batch of facts, and for a few seconds after the last."""

    def fail(self, reason: str) -> None: ...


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


class Listener:
    """The thread that reads a feed. It runs while it has subscribers."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._lock = threading.Lock()
        self._subscribers: tuple[Subscriber, ...] = ()
        self._running: tuple[KernelFeed | PollingFeed, Wakeup, threading.Thread] | None = None

    def subscribe(self, subscriber: Subscriber) -> KernelFeed | PollingFeed:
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

    def unsubscribe(self, subscriber: Subscriber) -> None:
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


@cache
def shared(method: Method) -> Listener:
    """The one listener for this method. Call it while configuring, before threads could race."""
    return Listener(method)
