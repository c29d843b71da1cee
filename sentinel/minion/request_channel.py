"""The minion's requests to its master, such as for files and pillar."""

import contextlib
import threading
import time
from typing import Any

from sentinel.bus import wire
from sentinel.bus.dialler import Dialler
from sentinel.bus.link import Disconnected, Link
from sentinel.bus.requests import MinionRequest
from sentinel.core.backoff import Backoff
from sentinel.core.config.settings import MinionConfig
from sentinel.core.wakeup import Wakeup
from sentinel.minion.grains import packed_grains
from sentinel.model.errors import Transient

_HEARTBEAT = 5.0
#: How long a daemon's job waits for a master that is away, rather than fail halfway.
_OUTAGE_TIMEOUT = 300.0


class Unanswered(Transient):
    """No master could be reached, or none answered in time."""


class RequestChannel:
    """A connection for requests. It is separate from the uplink, so `call` can have one too."""

    def __init__(
        self, config: MinionConfig, dialler: Dialler, stopping: threading.Event | None = None
    ) -> None:
        """With `stopping`, as in the daemon, a request waits out an outage. Otherwise it fails."""
        self._config = config
        self._dialler = dialler
        self._stopping = stopping
        self._lock = threading.Lock()
        self._wakeup = Wakeup()
        self._link: Link | None = None
        self._last_used = 0.0
        self._heartbeat = config.settings.heartbeat if config.settings.master[1:] else _HEARTBEAT

    def ask(self, request: MinionRequest) -> Any:
        give_up, backoff = time.monotonic() + _OUTAGE_TIMEOUT, Backoff(0.1, 2)
        while True:
            try:
                return self._ask_once(request)
            except Transient:
                pause = backoff.next_delay()
                if not self._stopping or time.monotonic() > give_up or self._stopping.wait(pause):
                    raise

    def _ask_once(self, request: MinionRequest) -> Any:
        with self._lock:
            # An idle link sends no heartbeats, so the master soon drops it.
            if self._link and time.monotonic() - self._last_used < self._heartbeat:
                with contextlib.suppress(Disconnected):
                    return self._exchange(self._link, request)
            try:
                return self._exchange(self._dial(), request)
            except Disconnected as error:
                raise Unanswered(f"the master did not answer: {error}") from None

    def renew(self) -> None:
        """Connect again, which gives the master this minion's grains as they are now."""
        with self._lock:
            self._dial()

    def _exchange(self, link: Link, request: MinionRequest) -> Any:
        try:
            answer = link.ask(request)
        except BaseException:
            self.close()
            raise
        self._last_used = time.monotonic()
        return answer.result()

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def _dial(self) -> Link:
        self.close()
        grains = packed_grains(self._config)
        hello = wire.Hello(wire.VERSION, self._heartbeat, grains=grains, asking=True)
        try:
            self._link = self._dialler.open_for_requests(hello, self._wakeup)
        except Disconnected as error:
            hint = "with `call --local`, this host's own files are used"
            raise Unanswered(error.message, hint=hint) from None
        self._last_used = time.monotonic()
        return self._link
