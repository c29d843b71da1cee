"""The master's bus socket. One thread owns it, always reads, and never waits for a disk."""

import logging
import resource
import time
from collections import deque
from collections.abc import Callable

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from sentinel import __version__
from sentinel.bus import wire
from sentinel.bus.keys import CurveKey
from sentinel.bus.ports import cannot_listen, endpoint
from sentinel.bus.requests import Answer
from sentinel.bus.tcp_connections import ActivityPoller, TcpConnection
from sentinel.core.wakeup import Wakeup
from sentinel.model.errors import Invalid
from sentinel.model.network import Address
from sentinel.model.records import STREAMS, Stream
from sentinel.model.rule_set import MinionRuleSet

log = logging.getLogger(__name__)

_CHECK_INTERVAL = 0.2
_SESSIONS_PER_CHECK = 1000
_MESSAGES_PER_TURN = 500
#: A connection that has not said hello by now is dropped.
_HELLO_TIMEOUT = 15.0
#: Connections for requests, per minion.
_MAX_REQUEST_SESSIONS = 8
#: Heartbeats need no credit. A connection may be this many ahead of twice its stated pace.
_EXTRA_HEARTBEATS = 100
#: In heartbeat intervals: a heartbeat is answered if nothing was sent to the minion for so long.
_REPLY_AFTER = 0.5
#: After this long the master sends one anyway, since the minion's may be behind a large batch.
_PROBE_AFTER = 1.5
#: By a message's type, the credit that it spends or gives back.
_CREDIT_SPENT = {wire.Hello: "hello", wire.RuleSetApplied: "obeyed", wire.Taken: "taken"}
_CREDIT_GRANTED = {
    wire.Welcome: ("batches",),
    Answer: ("request",),
    MinionRuleSet: ("obeyed",),
    wire.Jobs: ("taken",),
}
_HEARTBEAT = msgspec.msgpack.encode(wire.Heartbeat())
# Plain numbers: pyzmq's enums and `send_multipart` cost more than the sending does.
_NOW, _NOW_AND_MORE, _SRCFD = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE), int(zmq.SRCFD)


class Session:
    """One connection. Its minion is the one whose key made the handshake, whatever it says."""

    def __init__(self, connection: TcpConnection) -> None:
        self.connection = connection
        self.key = b""
        self.minion = ""
        self.route = b""
        #: The peer's address. It is known after the hello, unless the session is only for requests.
        self.address: Address | None = None
        self.open = True
        self.asking = False
        self.last_received = self.last_sent = time.monotonic()
        self.heartbeat = _HELLO_TIMEOUT / wire.MISSED_HEARTBEATS
        #: The kinds of message that it may send next. The master's reply gives the credit back.
        self.credit = {"hello"}
        #: The streams that have a batch unanswered, and whether that batch is large.
        self.in_flight: dict[Stream, bool] = {}
        self.began, self.beats = self.last_received, 0
        self.vitals: wire.Heartbeat | None = None

    def spend_credit(self, message: wire.FromMinion) -> str | None:
        """Spend the credit that a message needs. If there is none, return its name."""
        if not isinstance(message, wire.Batch):
            if (credit := _CREDIT_SPENT.get(type(message), "request")) not in self.credit:
                return credit
            self.credit.remove(credit)
            return None
        stream, is_large = message.stream(), message.is_large()
        if (
            "batches" not in self.credit
            or stream.number >= STREAMS[stream.lane]
            or stream in self.in_flight
        ):
            return stream.name
        # This bounds the memory that a minion's batches take, however many streams it uses.
        if is_large and any(large and s.lane == stream.lane for s, large in self.in_flight.items()):
            return stream.lane
        self.in_flight[stream] = is_large
        return None

    def grant_credit(self, message: wire.FromMaster) -> None:
        if isinstance(message, wire.Stored):
            self.in_flight.pop(Stream.of(message.lane, message.seq), None)
        else:
            self.credit.update(_CREDIT_GRANTED.get(type(message), ()))


class BusServer:
    """Authenticates connections, enforces credit and heartbeats, and passes messages on."""

    def __init__(
        self,
        host: str,
        port: int,
        key: CurveKey,
        owner_of: Callable[[bytes], str | None],
        deliver: Callable[[Session, wire.FromMinion], None],
    ) -> None:
        """`owner_of` names the minion of an accepted key. Neither it nor `deliver` may block."""
        # Each connection takes a descriptor, and the usual soft limit is 1,024.
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        #: The minions that are connected.
        self.sessions: dict[str, Session] = {}
        self._request_sessions: dict[str, list[Session]] = {}
        self._port = port
        self._owner_of = owner_of
        self._deliver = deliver
        self._by_fd: dict[int, Session] = {}
        self._check_due = 0.0
        self._unchecked: list[Session] = []
        self._activity = ActivityPoller()
        self._active: set[int] = set()
        self._last_check = 0.0
        self._is_woken = False
        self._outgoing: deque[tuple[Session, wire.FromMaster, bytes]] = deque()
        self._decoder = msgspec.msgpack.Decoder(wire.FromMinion)
        self._wakeup = Wakeup()
        self.wake = self._wakeup.signal
        self._context = zmq.Context()
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._router = router = self._context.socket(zmq.ROUTER)
        router.curve_server, router.curve_secretkey = True, key.secret
        router.maxmsgsize = wire.MAX_MESSAGE_BYTES
        router.router_mandatory, router.ipv6 = True, ":" in host
        router.backlog, router.handshake_ivl = 1024, 10_000
        router.linger = 0
        router.rcvhwm = router.sndhwm = 64
        self._monitor = router.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        try:
            router.bind(endpoint(host, port))
        except zmq.ZMQError as error:
            self.close()
            raise cannot_listen(host, port, "ret_port", error.errno) from None
        self._poller = zmq.Poller()
        for source in (self._zap, self._monitor, router, self._wakeup.fileno()):
            self._poller.register(source, zmq.POLLIN)

    def send(self, session: Session, message: wire.FromMaster) -> None:
        """Queue a message. Any thread may call this."""
        self._outgoing.append((session, message, msgspec.msgpack.encode(message)))
        if not self._is_woken:
            self._is_woken = True
            self.wake()

    def step(self) -> None:
        timeout = int(_CHECK_INTERVAL * 1000) if self._by_fd else None
        ready = dict(self._poller.poll(0 if self._outgoing else timeout))
        if self._wakeup.fileno() in ready:
            self._wakeup.clear()
            self._is_woken = False
        # Bounded, so that heartbeats are still answered while a job goes out to everyone.
        for _ in range(min(len(self._outgoing), _MESSAGES_PER_TURN)):
            session, message, body = self._outgoing.popleft()
            session.grant_credit(message)
            self._transmit(session, body)
        if self._monitor in ready:
            self._track_connections()
        while self._zap in ready and self._zap.poll(0):
            self._authenticate()
        if self._router in ready:
            self._read()
        if time.monotonic() >= self._check_due:
            self._check_sessions()

    def _authenticate(self) -> None:
        version, request, _, _, _, mechanism, *credentials = self._zap.recv_multipart()
        if mechanism == b"CURVE" and self._owner_of(credentials[0]):
            reply = [b"200", b"OK", credentials[0].hex().encode()]
        else:
            reply = [b"400", b"the key is not accepted", b""]
        self._zap.send_multipart([version, request, *reply, b""])

    def _track_connections(self) -> None:
        while self._monitor.poll(0):
            change = recv_monitor_message(self._monitor)
            fd = int(change["value"])
            if session := self._by_fd.pop(fd, None):
                self._close_session(session, "it hung up")
            if change["event"] == zmq.EVENT_ACCEPTED:
                self._by_fd[fd] = Session(TcpConnection(fd, self._port))
                self._activity.watch(fd)

    def _read(self) -> None:
        receive = self._router.recv
        for _ in range(_MESSAGES_PER_TURN):
            try:
                route = receive(_NOW)
            except zmq.Again:
                return
            frame = last = receive(copy=False)
            while last.more:
                last = receive(copy=False)
            key, fd = bytes.fromhex(str(frame.get("User-Id"))), int(frame.get(_SRCFD))
            session = self._by_fd.get(fd)
            if not session or session.route != route:
                self._track_connections()
                session = self._by_fd.get(fd)
            if not session or not session.open:
                continue
            body = frame.bytes if last is frame else b""
            if not session.key and self._is_hello(body):
                session.key, session.route = key, route
                session.minion = self._owner_of(key) or ""
            # Otherwise it is a late message from an earlier connection with this descriptor.
            if (session.key, session.route) == (key, route):
                self._receive(session, body)

    def _is_hello(self, body: bytes) -> bool:
        """Only a hello binds a key to a connection. A connection without one soon times out."""
        try:
            return isinstance(self._decoder.decode(body), wire.Hello)
        except wire.MALFORMED:
            return False

    def _receive(self, session: Session, body: bytes) -> None:
        session.connection.note_delivered(len(body))
        session.last_received = time.monotonic()
        if not self._still_accepted(session):
            return
        try:
            message = self._decoder.decode(body)
        except wire.MALFORMED as error:
            if not self._answer_unknown_request(session, body):
                self._disconnect(session, f"it sent a malformed message: {str(error)[:200]!r}")
            return
        if isinstance(message, wire.Heartbeat):
            session.vitals, session.beats = message, session.beats + 1
            expected_beats = (session.last_received - session.began) / session.heartbeat
            if session.beats > 2 * expected_beats + _EXTRA_HEARTBEATS:
                self._disconnect(session, "it sent too many heartbeats")
            elif session.last_received - session.last_sent > session.heartbeat * _REPLY_AFTER:
                self._transmit(session, _HEARTBEAT)
            return
        if isinstance(message, wire.Batch) and message.taken:
            self._accept(session, wire.Taken(message.taken))
        if session.open:
            self._accept(session, message)

    def _accept(self, session: Session, message: wire.FromMinion) -> None:
        if credit := session.spend_credit(message):
            self._disconnect(session, f"it sent a message out of turn ({credit})")
            return
        if isinstance(message, wire.Hello):
            self._register(session, message)
        self._deliver(session, message)

    def _answer_unknown_request(self, session: Session, body: bytes) -> bool:
        """Answer a later release's request with an error. A disconnect would only repeat it."""
        if "request" not in session.credit or not (name := wire.unknown_type(body)):
            return False
        session.credit.remove("request")
        problem = f"this minion's master runs Sentinel {__version__}, which cannot answer {name!r}"
        self.send(session, Answer.of_error(Invalid(problem, hint="upgrade the masters first")))
        return True

    def _register(self, session: Session, hello: wire.Hello) -> None:
        session.heartbeat, session.asking = hello.heartbeat, hello.asking
        if hello.asking:
            request_sessions = self._request_sessions.setdefault(session.minion, [])
            request_sessions.append(session)
            if len(request_sessions) > _MAX_REQUEST_SESSIONS:
                self._disconnect(request_sessions[0], "it has too many connections")
            return
        session.address = session.connection.peer_address()
        if earlier := self.sessions.get(session.minion):
            # From the same address, this is a minion that noticed a lost connection first.
            level = logging.INFO if session.address == earlier.address else logging.WARNING
            self._disconnect(earlier, f"its key has connected again, from {session.address}", level)
        self.sessions[session.minion] = session
        log.info("%s is connected", session.minion)

    def _still_accepted(self, session: Session) -> bool:
        if session.open and self._owner_of(session.key) != session.minion:
            self._disconnect(session, "its key is no longer accepted")
        return session.open

    def _transmit(self, session: Session, body: bytes) -> None:
        if not self._still_accepted(session):
            return
        session.last_sent = time.monotonic()
        try:
            self._router.send(session.route, _NOW_AND_MORE)
            self._router.send(body, _NOW)
        except zmq.ZMQError as error:
            if error.errno == zmq.EHOSTUNREACH:
                self._close_session(session, "it hung up")
            else:
                self._disconnect(session, "it is not reading")

    def _check_sessions(self) -> None:
        """Find silent and overfull connections. Only some are inspected, as that is slow."""
        now, active = time.monotonic(), self._activity.poll_active()
        for fd in active:
            # An idle connection whose new bytes made a whole message needs no inspection.
            if (session := self._by_fd.get(fd)) and (
                session.last_received < self._last_check or fd in self._active
            ):
                self._inspect(session, now)
        self._active, self._last_check = active, now
        self._check_due = now + _CHECK_INTERVAL / 2
        self._unchecked = self._unchecked or list(self._by_fd.values())
        for session in self._unchecked[-_SESSIONS_PER_CHECK:]:
            quiet = now - min(session.last_received, session.last_sent)
            if quiet > session.heartbeat * _PROBE_AFTER:
                self._inspect(session, now)
            elif session.key:
                self._still_accepted(session)
        del self._unchecked[-_SESSIONS_PER_CHECK:]

    def _inspect(self, session: Session, now: float) -> None:
        if not session.open:
            return
        greeted = "hello" not in session.credit
        # A large batch on a slow link holds heartbeats back, so moving bytes count too.
        if session.connection.has_moved() and greeted:
            session.last_received = now
        if session.connection.is_overfull():
            self._disconnect(session, "it sent an oversized message")
        elif now - session.last_received > session.heartbeat * wire.MISSED_HEARTBEATS:
            self._disconnect(session, "it fell silent")
        elif greeted and now - session.last_sent > session.heartbeat * _PROBE_AFTER:
            self._transmit(session, _HEARTBEAT)

    def _disconnect(self, session: Session, reason: str, level: int = logging.WARNING) -> None:
        self._close_session(session, reason, level)
        session.connection.hang_up()

    def _close_session(self, session: Session, reason: str, level: int = logging.INFO) -> None:
        if session.open and session.asking:
            self._request_sessions[session.minion].remove(session)
        elif session.open and session.minion:
            log.log(level, "%s is disconnected: %s", session.minion, reason)
        session.open = False
        if self.sessions.get(session.minion) is session:
            del self.sessions[session.minion]

    def close(self) -> None:
        self._context.destroy(linger=0)
        self._activity.close()
