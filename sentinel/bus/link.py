"""One connection from a minion to the bus port. It is never reused: the minion dials anew."""

import logging
import math
import os
import time
from collections.abc import Callable

import msgspec
import zmq

from sentinel.bus import wire
from sentinel.bus.keys import CurveKey
from sentinel.bus.ports import endpoint
from sentinel.bus.requests import Answer
from sentinel.core.wakeup import Wakeup
from sentinel.model.errors import SentinelError

log = logging.getLogger(__name__)

_ANSWER_TIMEOUT = 120.0
_DISCONNECT_EVENTS = (
    zmq.EVENT_CLOSED
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)


class Disconnected(SentinelError):
    """The connection to the master is lost, or could not be made."""


class Link:
    """Carries messages and heartbeats, and raises `Disconnected` when the master is gone."""

    def __init__(
        self, host: str, port: int, key: CurveKey, peer_key: bytes, heartbeat: float, wakeup: Wakeup
    ) -> None:
        self.address = host
        self._heartbeat = heartbeat
        self._last_received = self._last_heartbeat = time.monotonic()
        #: The link's user may replace this, to report its state in each heartbeat.
        self.make_heartbeat: Callable[[], wire.Heartbeat] = wire.Heartbeat
        self._decoder = msgspec.msgpack.Decoder(wire.FromMaster)
        self._last_unknown_type = ""
        self._wakeup = wakeup
        self._context = zmq.Context()
        self._dealer = dealer = self._context.socket(zmq.DEALER)
        dealer.curve_publickey, dealer.curve_secretkey = key.public, key.secret
        dealer.curve_serverkey = peer_key
        dealer.routing_id = b"m" + os.urandom(15)
        dealer.maxmsgsize, dealer.ipv6 = wire.MAX_MESSAGE_BYTES, ":" in host
        # A connection keeps the linger that it was made with, and would wait for ever to send.
        dealer.reconnect_ivl, dealer.linger = -1, 0
        self._monitor = dealer.get_monitor_socket(_DISCONNECT_EVENTS)
        self._poller = zmq.Poller()
        for source in (dealer, self._monitor, wakeup.fileno()):
            self._poller.register(source, zmq.POLLIN)
        dealer.connect(endpoint(host, port))

    def send(self, message: wire.FromMinion) -> None:
        try:
            self._dealer.send(msgspec.msgpack.encode(message), zmq.NOBLOCK)
        except zmq.Again:
            raise Disconnected("the connection was closed") from None

    def receive(self, until: float = math.inf) -> wire.FromMaster | None:
        """The next message; None if `wakeup` is signalled, or a heartbeat or `until` is due."""
        deadline = self._last_received + self._heartbeat * wire.MISSED_HEARTBEATS
        due = min(self._last_heartbeat + self._heartbeat, deadline, until) - time.monotonic()
        ready = dict(self._poller.poll(max(0, int(due * 1000) + 1)))
        if self._wakeup.fileno() in ready:
            self._wakeup.clear()
        now, message = time.monotonic(), None
        if self._dealer in ready:
            self._last_received = now
            message = self._decode(self._dealer.recv())
        elif self._monitor in ready:
            raise Disconnected("the connection was closed")
        elif now > deadline:
            raise Disconnected("it fell silent")
        self.keep_alive()
        return message

    def keep_alive(self) -> None:
        if time.monotonic() - self._last_heartbeat >= self._heartbeat:
            self.send_heartbeat()

    def ask(self, request: wire.FromMinion) -> Answer:
        self.send(request)
        deadline = time.monotonic() + _ANSWER_TIMEOUT
        while not isinstance(answer := self.receive(), Answer):
            if time.monotonic() > deadline:
                raise Disconnected(f"{_ANSWER_TIMEOUT:g} s have passed")
        return answer

    def _decode(self, body: bytes) -> wire.FromMaster | None:
        try:
            message: wire.FromMaster = self._decoder.decode(body)
        except wire.MALFORMED as error:
            if not (name := wire.unknown_type(body)):
                raise Disconnected(f"it sent a malformed message: {error}") from None
            # Ignore it, since the master would only send it again after a reconnection.
            if name != self._last_unknown_type:
                log.warning("the master's %r is ignored; upgrade this minion", name)
            self._last_unknown_type = name
            return None
        return message

    def send_heartbeat(self) -> None:
        self._last_heartbeat = time.monotonic()
        self.send(self.make_heartbeat())

    def close(self) -> None:
        self._context.destroy(linger=0)
