"""Connects a minion to its masters, or a syndic to the central ones: enrol, dial and retry."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from sentinel.bus import wire
from sentinel.bus.enrolment import Answer, EnrolmentProofs, MalformedMessage, enrol
from sentinel.bus.keys import CurveKey, fingerprint
from sentinel.bus.link import Disconnected, Link
from sentinel.bus.trust import Trust
from sentinel.core.backoff import Backoff
from sentinel.core.wakeup import Wakeup
from sentinel.model.errors import Refused, SentinelError, explain

log = logging.getLogger(__name__)

#: How long a master has to answer before the next is asked as well.
_HEAD_START = 0.25
#: A request waits for a busy master, since a command has no retry loop of its own.
_BUSY_ATTEMPTS, _BUSY_PAUSE = 20, 0.25
#: A master may be away for this many seconds while it reboots or is upgraded. That is no warning.
_ORDINARY_OUTAGE = 300
_REFUSALS: dict[Answer, str] = {
    "unaccepted": "this {role}'s key ({key}) waits to be accepted: `sentinel key -a {id}`",
    "rejected": "this {role}'s key ({key}) is rejected; `sentinel key -d {id}` lets it ask again",
    "denied": "this {role}'s key ({key}) is denied, since its id has another key or its key "
    "another id; `sentinel key -F` shows which",
    "busy": "it is too busy, has lost its store, or has too many unaccepted keys",
}

Reply = TypeVar("Reply")
#: Called with a master's address or name, and why it cannot be used.
_OnFailure = Callable[[str, SentinelError], None]


class Credentials(NamedTuple):
    """Who is dialling, and which master it trusts."""

    id: str
    key: CurveKey
    trust: Trust
    proofs: EnrolmentProofs = EnrolmentProofs()


class AwaitingAcceptance(Refused):
    """The master has the key, and nobody has accepted it yet."""


class Dialler:
    """Opens links to whichever master answers first, so that one that hangs delays no other."""

    def __init__(
        self,
        role: Literal["minion", "syndic"],
        masters: Sequence[str],
        ports: tuple[int, int],
        resolve: Callable[[str], list[str]],
        credentials: Callable[[], Credentials],
        longest_pause: float,
    ) -> None:
        """`credentials` is called for each attempt, since another process may rotate the key."""
        self._role = role
        self._masters = masters
        self._enrolment_port, self._bus_port = ports
        self._resolve = resolve
        self._credentials = credentials
        self._transport_keys: dict[str, bytes] = {}
        #: The order in which to try addresses: the latest success first, the latest failure last.
        self._ranks: dict[str, int] = {}
        #: Each address's name in the settings.
        self.names: dict[str, str] = {}
        #: How many uplinks have been welcomed so far.
        self.connections = 0
        self._failing_since = 0.0
        #: Gives the pause between one `run_uplink` and the next.
        self.backoff = Backoff(0.1, longest_pause)

    def run_uplink(
        self, heartbeat: float, wakeup: Wakeup, converse: Callable[[Link], None]
    ) -> dict[str, SentinelError]:
        """Try each master once, and stay with the first that works. Returns what went wrong.

        `converse` says hello, calls `note_connected` once it is welcome, and runs the connection.
        """
        errors: dict[str, SentinelError] = {}

        def on_failure(master: str, error: SentinelError) -> None:
            errors[master] = error
            self._failing_since = self._failing_since or time.monotonic()
            is_brief = time.monotonic() - self._failing_since < _ORDINARY_OUTAGE
            level = logging.INFO if is_brief and type(error) is Disconnected else logging.WARNING
            if not self.backoff.is_new(f"{level} {error}", master):
                level = logging.DEBUG
            title = "master" if self._role == "minion" else "central master"
            log.log(level, "%s %s: %s", title, master, error)

        connections = self.connections
        for link in self._open_links(heartbeat, wakeup, on_failure, for_requests=False):
            with closing(link):
                try:
                    converse(link)
                except (Disconnected, Refused) as error:
                    on_failure(link.address, error)
            self.rank(link.address, works=False)
            if self.connections > connections:
                break
        return errors

    def note_connected(self, link: Link) -> None:
        self.connections += 1
        self._failing_since = 0
        self.backoff.reset()
        self.rank(link.address, works=True)

    def open_for_requests(self, hello: wire.Hello, wakeup: Wakeup) -> Link:
        """Return a link whose hello has been answered, or raise `Disconnected`."""
        reasons = ["no master is set"]

        def on_failure(master: str, error: SentinelError) -> None:
            reasons.append(f"master {master}: {explain(error)}")

        for link in self._open_links(hello.heartbeat, wakeup, on_failure, for_requests=True):
            try:
                link.ask(hello).result()
                return link
            except BaseException as error:
                link.close()
                if not isinstance(error, Disconnected | Refused):
                    raise
                on_failure(link.address, error)
        raise Disconnected(reasons[-1])

    def rank(self, address: str, *, works: bool) -> None:
        ranks = [0, *self._ranks.values()]
        self._ranks[address] = min(ranks) - 1 if works else max(ranks) + 1

    def addresses(self, on_failure: _OnFailure) -> list[str]:
        """Every master's addresses, in the order in which to try them."""
        names: dict[str, str] = {}
        for name in self._masters:
            if not (addresses := self._resolve(name)):
                on_failure(name, Disconnected("its name does not resolve"))
            names |= dict.fromkeys(addresses, name)
        self.names = names
        return sorted(names, key=lambda address: self._ranks.get(address, 0))

    def _open_links(
        self, heartbeat: float, wakeup: Wakeup, on_failure: _OnFailure, *, for_requests: bool
    ) -> Iterator[Link]:
        ask = partial(self._enrol, for_requests=for_requests)
        for address, reply in as_they_answer(self.addresses(on_failure), ask):
            if isinstance(reply, Disconnected | Refused):
                on_failure(address, reply)
            elif isinstance(reply, Exception):
                raise reply
            else:
                yield Link(address, self._bus_port, *reply, heartbeat, wakeup)

    def _enrol(self, address: str, *, for_requests: bool) -> tuple[CurveKey, bytes]:
        """Return this side's key and the master's transport key, or raise why it is refused."""
        credentials, port = self._credentials(), self._enrolment_port
        for attempt in range(_BUSY_ATTEMPTS if for_requests else 1):
            time.sleep(_BUSY_PAUSE if attempt else 0)
            try:
                check = credentials.trust.checker(address, port)
                answer, transport = enrol(
                    (address, port), credentials.id, credentials.key, check, credentials.proofs
                )
            except (OSError, MalformedMessage) as error:
                # A flood on the open enrolment port must not keep a known uplink from the bus.
                cached = self._transport_keys.get(address)
                if cached and not for_requests and not isinstance(error, ConnectionRefusedError):
                    return credentials.key, cached
                raise Disconnected(f"port {port}: {explain(error)}") from None
            self._transport_keys[address] = transport
            if answer == "accepted":
                return credentials.key, transport
            if answer != "busy":
                break
        key = fingerprint(credentials.key.public)
        reason = _REFUSALS[answer].format(role=self._role, id=credentials.id, key=key)
        if answer != "unaccepted":
            raise Refused(reason)
        if credentials.proofs.token:
            reason += "; enrol_token is wrong, spent, expired or for another id"
        raise AwaitingAcceptance(reason)


def as_they_answer(
    addresses: list[str], ask: Callable[[str], Reply]
) -> Iterator[tuple[str, Reply | Exception]]:
    """Yield each master's reply, or its error. More are asked only while the caller goes on."""
    replies: queue.SimpleQueue[tuple[str, Reply | Exception]] = queue.SimpleQueue()

    def attempt(address: str) -> None:
        try:
            replies.put((address, ask(address)))
        except Exception as error:
            replies.put((address, error))

    unasked, in_flight = addresses[::-1], 0
    while unasked or in_flight:
        if unasked:
            threading.Thread(target=attempt, args=(unasked.pop(),), daemon=True).start()
            in_flight += 1
        try:
            reply = replies.get(timeout=_HEAD_START if unasked else None)
        except queue.Empty:
            continue
        in_flight -= 1
        yield reply
