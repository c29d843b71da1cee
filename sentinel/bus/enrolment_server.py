"""The master's side of the enrolment port: all that a peer with no accepted key can reach."""

import contextlib
import logging
import os
import selectors
import socket
import time
from collections import Counter
from collections.abc import Callable

import msgspec

from sentinel.bus import enrolment
from sentinel.bus.enrolment import Answer, Enrol, EnrolmentRequest, EnrolmentResult, Offer
from sentinel.bus.keys import MasterKeys
from sentinel.bus.ports import cannot_listen
from sentinel.core.wakeup import Wakeup
from sentinel.model.errors import SentinelError, explain

log = logging.getLogger(__name__)

MAX_CLIENTS = 256
#: Minions come here before each connection, so this also caps handshakes on the bus port.
ADMISSIONS_PER_SECOND = 500


class _Visitor(msgspec.Struct):
    address: str
    challenge: bytes
    deadline: float
    received: bytes = b""


class EnrolmentServer:
    def __init__(
        self, host: str, port: int, keys: MasterKeys, decide: Callable[[EnrolmentRequest], Answer]
    ) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._listener = socket.create_server(
                (host, port), family=family, backlog=1024, dualstack_ipv6=host == "::"
            )
        except OSError as error:
            raise cannot_listen(host, port, "publish_port", error.errno) from None
        self._listener.setblocking(False)
        #: As a number, even if the setting is a name.
        self.address: str = self._listener.getsockname()[0]
        self._keys = keys
        self._decide = decide
        self._visitors: dict[socket.socket, _Visitor] = {}
        self._second, self._admitted = 0, set[str]()
        self._wakeup = Wakeup()
        self.wake = self._wakeup.signal
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(self._wakeup, selectors.EVENT_READ)

    def step(self) -> None:
        for ready, _ in self._selector.select(1 if self._visitors else None):
            if ready.fileobj is self._listener:
                self._greet()
            elif isinstance(ready.fileobj, socket.socket) and ready.fileobj in self._visitors:
                self._hear(ready.fileobj)
        now = time.monotonic()
        # They are in order of arrival.
        while (first := next(iter(self._visitors), None)) and self._visitors[first].deadline < now:
            self._dismiss(first)

    def _greet(self) -> None:
        try:
            connection, (address, *_) = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        if len(self._visitors) >= MAX_CLIENTS:
            # The address that takes the most room gives way, so it can't crowd out the rest.
            crowd = Counter(visitor.address for visitor in self._visitors.values())
            greediest = crowd.most_common(1)[0][0]
            self._dismiss(next(c for c, v in self._visitors.items() if v.address == greediest))
        visitor = _Visitor(address, os.urandom(32), time.monotonic() + enrolment.TIMEOUT)
        connection.setblocking(False)
        self._visitors[connection] = visitor
        self._selector.register(connection, selectors.EVENT_READ)
        keys = self._keys
        handovers = keys.pedigree.handovers[-enrolment.MAX_ROTATIONS :]
        offer = Offer(
            keys.identity, keys.transport.public, keys.endorsement, visitor.challenge, handovers
        )
        with contextlib.suppress(OSError):
            connection.send(enrolment.frame(offer))

    def _hear(self, connection: socket.socket) -> None:
        visitor = self._visitors[connection]
        try:
            if more := connection.recv(enrolment.MAX_BYTES):
                visitor.received += more
                if (request := enrolment.unframe(visitor.received, Enrol)) is None:
                    return
                connection.send(enrolment.frame(self._judge(visitor, request)))
        except (OSError, ValueError, SentinelError) as error:
            log.debug("enrolment from %s refused: %s", visitor.address, explain(error))
        self._dismiss(connection)

    def _judge(self, visitor: _Visitor, request: Enrol) -> EnrolmentResult:
        key = self._keys.transport
        answer = self._decide(enrolment.verify_request(request, key, visitor.challenge))
        if answer == "accepted" and not self._has_room(request.minion):
            answer = "busy"
        return EnrolmentResult(
            answer, enrolment.verdict_proof(key, request.public, request.nonce, answer)
        )

    def _has_room(self, minion: str) -> bool:
        """Counts minions, not requests: one that keeps asking takes one place."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._admitted = second, set()
        if minion not in self._admitted and len(self._admitted) >= ADMISSIONS_PER_SECOND:
            return False
        self._admitted.add(minion)
        return True

    def _dismiss(self, connection: socket.socket) -> None:
        del self._visitors[connection]
        self._selector.unregister(connection)
        connection.close()

    def close(self) -> None:
        for connection in list(self._visitors):
            self._dismiss(connection)
        self._selector.close()
        self._listener.close()
        self._wakeup.close()
