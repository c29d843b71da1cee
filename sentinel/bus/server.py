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
from sentinel.model.rule_set import MinionRuleSet

log = logging.getLogger(__name__)

_PATROL_INTERVAL = 0.2
_PATROL_LINES = 1000
_MESSAGES_PER_TURN = 500
#: A connection that has not said hello by now is dropped.
_HELLO_PATIENCE = 15.0
#: Connections for questions, per minion.
_MAX_ASKING = 8
#: Heartbeats need no credit. A connection may be this many ahead of twice its stated pace.
_SPARE_HEARTBEATS = 100
#: In heartbeat intervals: after this long with nothing said to it, a minion's beat is answered.
_ANSWERED_AFTER = 0.5
#: And after this long it is sent one unasked, since its own may be stuck behind a large batch.
_UNASKED_AFTER = 1.5
_HEARTBEAT = msgspec.msgpack.encode(wire.Heartbeat())
# Plain numbers: pyzmq's enums and `send_multipart` cost more than the sending does.
_NOW, _NOW_AND_MORE, _SRCFD = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE), int(zmq.SRCFD)


class Session:
    """One connection. Its minion is the one whose key made the handshake, whatever it says."""

    def __init__(self, line: TcpConnection) -> None:
        self.line = line
        self.key = b""
        self.minion = ""
        self.route = b""
        #: Where it comes from; known once it has said hello, unless it is only for questions.
        self.address: Address | None = None
        self.open = True
        self.asking = False
        self.heard = self.spoken = time.monotonic()
        self.heartbeat = _HELLO_PATIENCE / wire.MISSED_HEARTBEATS
        #: What it may send next, besides heartbeats.
        self.credit = {"hello"}
        self.began, self.beats = self.heard, 0
        self.vitals: wire.Heartbeat | None = None


def _credit_spent(message: wire.FromMinion) -> str:
    if isinstance(message, wire.Batch):
        return message.lane
    if isinstance(message, wire.Hello):
        return "hello"
    if isinstance(message, wire.RuleSetApplied):
        return "obeyed"
    return "taken" if isinstance(message, wire.Taken) else "question"


def _credit_granted(message: wire.FromMaster) -> tuple[str, ...]:
    if isinstance(message, wire.Welcome):
        return ("urgent", "events")
    if isinstance(message, wire.Stored):
        return (message.lane,)
    if isinstance(message, Answer):
        return ("question",)
    if isinstance(message, MinionRuleSet):
        return ("obeyed",)
    return ("taken",) if isinstance(message, wire.Jobs) else ()


def _allow_all_descriptors() -> None:
    """Each connection takes one, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class BusServer:
    def __init__(
        self,
        host: str,
        port: int,
        key: CurveKey,
        owner_of: Callable[[bytes], str | None],
        deliver: Callable[[Session, wire.FromMinion], None],
    ) -> None:
        """`owner_of` names the minion of an accepted key. Neither it nor `deliver` may block."""
        _allow_all_descriptors()
        #: The minions that are connected.
        self.sessions: dict[str, Session] = {}
        self._asking: dict[str, list[Session]] = {}
        self._port = port
        self._owner_of = owner_of
        self._deliver = deliver
        self._by_fd: dict[int, Session] = {}
        self._patrol_due = 0.0
        self._unpatrolled: list[Session] = []
        self._stirrings = ActivityPoller()
        self._stirred: set[int] = set()
        self._patrolled = 0.0
        self._is_rung = False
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
        """For any thread."""
        self._outgoing.append((session, message, msgspec.msgpack.encode(message)))
        if not self._is_rung:
            self._is_rung = True
            self.wake()

    def step(self) -> None:
        patience = int(_PATROL_INTERVAL * 1000) if self._by_fd else None
        ready = dict(self._poller.poll(0 if self._outgoing else patience))
        if self._wakeup.fileno() in ready:
            self._wakeup.clear()
            self._is_rung = False
        # Bounded, so that heartbeats are still answered while a job goes out to everyone.
        for _ in range(min(len(self._outgoing), _MESSAGES_PER_TURN)):
            session, message, body = self._outgoing.popleft()
            session.credit.update(_credit_granted(message))
            self._transmit(session, body)
        if self._monitor in ready:
            self._track_connections()
        while self._zap in ready and self._zap.poll(0):
            self._authenticate()
        if self._router in ready:
            self._read()
        if time.monotonic() >= self._patrol_due:
            self._patrol()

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
                self._forget(session, "it hung up")
            if change["event"] == zmq.EVENT_ACCEPTED:
                self._by_fd[fd] = Session(TcpConnection(fd, self._port))
                self._stirrings.watch(fd)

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
        """Only a greeting binds a key to a connection; a stranger to it soon times out."""
        try:
            return isinstance(self._decoder.decode(body), wire.Hello)
        except wire.MALFORMED:
            return False

    def _receive(self, session: Session, body: bytes) -> None:
        session.line.note_delivered(len(body))
        session.heard = time.monotonic()
        if not self._still_accepted(session):
            return
        try:
            message = self._decoder.decode(body)
        except wire.MALFORMED as error:
            if not self._excuse(session, body):
                self._cut(session, f"it sent a malformed message: {str(error)[:200]!r}")
            return
        if isinstance(message, wire.Heartbeat):
            session.vitals, session.beats = message, session.beats + 1
            due = (session.heard - session.began) / session.heartbeat
            if session.beats > 2 * due + _SPARE_HEARTBEATS:
                self._cut(session, "it sent too many heartbeats")
            elif session.heard - session.spoken > session.heartbeat * _ANSWERED_AFTER:
                self._transmit(session, _HEARTBEAT)
            return
        if (credit := _credit_spent(message)) not in session.credit:
            self._cut(session, f"it sent a message out of turn ({credit})")
            return
        session.credit.remove(credit)
        if isinstance(message, wire.Hello):
            self._greet(session, message)
        self._deliver(session, message)

    def _excuse(self, session: Session, body: bytes) -> bool:
        """A later release's question is answered, since hanging up would only bring it again."""
        if "question" not in session.credit or not (name := wire.unknown_type(body)):
            return False
        session.credit.remove("question")
        problem = f"this minion's master runs Sentinel {__version__}, which cannot answer {name!r}"
        self.send(session, Answer.of_error(Invalid(problem, hint="upgrade the masters first")))
        return True

    def _greet(self, session: Session, hello: wire.Hello) -> None:
        session.heartbeat, session.asking = hello.heartbeat, hello.asking
        if hello.asking:
            (own := self._asking.setdefault(session.minion, [])).append(session)
            if len(own) > _MAX_ASKING:
                self._cut(own[0], "it has too many connections")
            return
        if earlier := self.sessions.get(session.minion):
            self._cut(earlier, "the same key has connected again")
        session.address = session.line.peer_address()
        self.sessions[session.minion] = session
        log.info("%s is connected", session.minion)

    def _still_accepted(self, session: Session) -> bool:
        if session.open and self._owner_of(session.key) != session.minion:
            self._cut(session, "its key is no longer accepted")
        return session.open

    def _transmit(self, session: Session, body: bytes) -> None:
        if not self._still_accepted(session):
            return
        session.spoken = time.monotonic()
        try:
            self._router.send(session.route, _NOW_AND_MORE)
            self._router.send(body, _NOW)
        except zmq.ZMQError:
            self._cut(session, "it is not reading")

    def _patrol(self) -> None:
        """Asking the kernel about a line is costly, so it is done only where there is a doubt."""
        now, stirred = time.monotonic(), self._stirrings.take()
        for fd in stirred:
            # Bytes that came to a line at rest, and made a message, need no look.
            if (session := self._by_fd.get(fd)) and (
                session.heard < self._patrolled or fd in self._stirred
            ):
                self._inspect(session, now)
        self._stirred, self._patrolled = stirred, now
        self._patrol_due = now + _PATROL_INTERVAL / 2
        self._unpatrolled = self._unpatrolled or list(self._by_fd.values())
        for session in self._unpatrolled[-_PATROL_LINES:]:
            if now - min(session.heard, session.spoken) > session.heartbeat * _UNASKED_AFTER:
                self._inspect(session, now)
            elif session.key:
                self._still_accepted(session)
        del self._unpatrolled[-_PATROL_LINES:]

    def _inspect(self, session: Session, now: float) -> None:
        if not session.open:
            return
        greeted = "hello" not in session.credit
        # A large batch on a slow link holds heartbeats back, so moving bytes count too.
        if session.line.has_moved() and greeted:
            session.heard = now
        if session.line.is_overfull():
            self._cut(session, "it sent an oversized message")
        elif now - session.heard > session.heartbeat * wire.MISSED_HEARTBEATS:
            self._cut(session, "it fell silent")
        elif greeted and now - session.spoken > session.heartbeat * _UNASKED_AFTER:
            self._transmit(session, _HEARTBEAT)

    def _cut(self, session: Session, reason: str) -> None:
        self._forget(session, reason, logging.WARNING)
        session.line.hang_up()

    def _forget(self, session: Session, reason: str, level: int = logging.INFO) -> None:
        if session.open and session.asking:
            self._asking[session.minion].remove(session)
        elif session.open and session.minion:
            log.log(level, "%s is disconnected: %s", session.minion, reason)
        session.open = False
        if self.sessions.get(session.minion) is session:
            del self.sessions[session.minion]

    def close(self) -> None:
        self._context.destroy(linger=0)
        self._stirrings.close()
