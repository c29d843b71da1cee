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


class _Client(msgspec.Struct):
    address: str
    challenge: bytes
    deadline: float
    received: bytes = b""


class EnrolmentServer:
    """Serves enrolments on one thread, with limits on connections, bytes and time."""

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
        #: The IP address that it listens on, even if the setting is a name.
        self.address: str = self._listener.getsockname()[0]
        self._keys = keys
        self._decide = decide
        self._clients: dict[socket.socket, _Client] = {}
        self._second, self._admitted = 0, set[str]()
        self._wakeup = Wakeup()
        self.wake = self._wakeup.signal
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(self._wakeup, selectors.EVENT_READ)

    def step(self) -> None:
        for ready, _ in self._selector.select(1 if self._clients else None):
            if ready.fileobj is self._listener:
                self._accept()
            elif isinstance(ready.fileobj, socket.socket) and ready.fileobj in self._clients:
                self._read(ready.fileobj)
        now = time.monotonic()
        # The clients are in order of arrival, so the earliest deadline is first.
        while (first := next(iter(self._clients), None)) and self._clients[first].deadline < now:
            self._disconnect(first)

    def _accept(self) -> None:
        try:
            connection, (address, *_) = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        if len(self._clients) >= MAX_CLIENTS:
            # Drop a client of the busiest address, so that it cannot crowd out the others.
            counts = Counter(client.address for client in self._clients.values())
            busiest = counts.most_common(1)[0][0]
            self._disconnect(next(c for c, v in self._clients.items() if v.address == busiest))
        client = _Client(address, os.urandom(32), time.monotonic() + enrolment.TIMEOUT)
        connection.setblocking(False)
        self._clients[connection] = client
        self._selector.register(connection, selectors.EVENT_READ)
        keys = self._keys
        rotations = keys.history.handovers[-enrolment.MAX_ROTATIONS :]
        offer = Offer(
            keys.identity, keys.transport.public, keys.endorsement, client.challenge, rotations
        )
        with contextlib.suppress(OSError):
            connection.send(enrolment.frame(offer))

    def _read(self, connection: socket.socket) -> None:
        client = self._clients[connection]
        try:
            if more := connection.recv(enrolment.MAX_BYTES):
                client.received += more
                if (request := enrolment.unframe(client.received, Enrol)) is None:
                    return
                connection.send(enrolment.frame(self._answer(client, request)))
        except (OSError, ValueError, SentinelError) as error:
            log.debug("enrolment from %s refused: %s", client.address, explain(error))
        self._disconnect(connection)

    def _answer(self, client: _Client, request: Enrol) -> EnrolmentResult:
        key = self._keys.transport
        answer = self._decide(enrolment.verify_request(request, key, client.challenge))
        if answer == "accepted" and not self._admit(request.minion):
            answer = "busy"
        proof = enrolment.verdict_proof(key, request.public, request.nonce, answer)
        return EnrolmentResult(answer, proof)

    def _admit(self, minion: str) -> bool:
        """Apply the rate limit. A minion that keeps asking counts only once a second."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._admitted = second, set()
        if minion not in self._admitted and len(self._admitted) >= ADMISSIONS_PER_SECOND:
            return False
        self._admitted.add(minion)
        return True

    def _disconnect(self, connection: socket.socket) -> None:
        del self._clients[connection]
        self._selector.unregister(connection)
        connection.close()

    def close(self) -> None:
        for connection in list(self._clients):
            self._disconnect(connection)
        self._selector.close()
        self._listener.close()
        self._wakeup.close()
