"""A connection for questions. It is apart from the uplink, so that `call` can have one too."""

import threading
import time
from functools import partial
from typing import Any

from sentinel.bus import wire
from sentinel.bus.dialler import as_they_answer
from sentinel.bus.enrolment import MalformedMessage
from sentinel.bus.keys import CurveKey
from sentinel.bus.link import Disconnected, Link
from sentinel.bus.requests import Answer, Question
from sentinel.core.backoff import retry_delay
from sentinel.core.wakeup import Wakeup
from sentinel.minion.grains import packed_grains
from sentinel.minion.identity import enrol, minion_key
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Refused, Transient, explain

_HEARTBEAT = 5.0
_PATIENCE = 120.0
#: How long a daemon's job waits for a master that is away, rather than fail halfway.
_OUTAGE_PATIENCE = 300.0


class Unanswered(Transient):
    pass


class RequestChannel:
    def __init__(self, parts: MinionServices, stopping: threading.Event | None = None) -> None:
        """A daemon gives `stopping`. A command does not, and is told of an outage at once."""
        self._parts = parts
        self._stopping = stopping
        self._lock = threading.Lock()
        self._bell = Wakeup()
        self._link: Link | None = None
        self._used = 0.0
        settings = parts.config.settings
        self._heartbeat = settings.heartbeat if settings.master[1:] else _HEARTBEAT

    def ask(self, question: Question) -> Any:
        give_up, failures = time.monotonic() + _OUTAGE_PATIENCE, 0
        while True:
            try:
                return self._ask_once(question)
            except Transient:
                pause = retry_delay(failures := failures + 1, 0.1, 2)
                if not self._stopping or time.monotonic() > give_up or self._stopping.wait(pause):
                    raise

    def _ask_once(self, question: Question) -> Any:
        with self._lock:
            # An idle line sends no heartbeats, so the master soon drops it.
            if self._link and time.monotonic() - self._used < self._heartbeat:
                try:
                    return self._exchange(self._link, question)
                except Disconnected:
                    pass
            try:
                return self._exchange(self._dial(), question)
            except Disconnected as error:
                raise Unanswered(f"the master did not answer: {error}") from None

    def renew(self) -> None:
        """Connect again, which gives the master this minion's grains as they are now."""
        with self._lock:
            self._dial()

    def _exchange(self, link: Link, message: wire.FromMinion) -> Any:
        give_up = time.monotonic() + _PATIENCE
        try:
            link.send(message)
            while not isinstance(answer := link.receive(), Answer):
                if time.monotonic() > give_up:
                    raise Disconnected(f"{_PATIENCE:g} s have passed")
        except BaseException:
            self.hang_up()
            raise
        self._used = time.monotonic()
        return answer.opened()

    def hang_up(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def _dial(self) -> Link:
        self.hang_up()
        trouble, key = "no master's name resolves", minion_key(self._parts.config)
        addresses = self._parts.masters.addresses()
        for address, master_key in as_they_answer(addresses, partial(self._enrol, key)):
            try:
                if isinstance(master_key, Exception):
                    raise master_key
                return self._connect(address, key, master_key)
            except (OSError, MalformedMessage, Disconnected, Refused) as error:
                trouble = f"master {address}: {explain(error)}"
        raise Unanswered(trouble, hint="with `call --local`, this host's own files are used")

    def _enrol(self, key: CurveKey, address: str) -> bytes:
        for _ in range(20):
            state, master_key = enrol(self._parts.config, address, key)
            if state != "busy":
                break
            time.sleep(0.25)
        if state != "accepted":
            raise Refused(f"this minion's key is {state}")
        return master_key

    def _connect(self, address: str, key: CurveKey, master_key: bytes) -> Link:
        config, heartbeat = self._parts.config, self._heartbeat
        self._link = link = Link(
            address, config.settings.master_port, key, master_key, heartbeat, self._bell
        )
        hello = wire.Hello(wire.VERSION, heartbeat, grains=packed_grains(config), asking=True)
        self._exchange(link, hello)
        return link
