"""Cuts a host off from everything except its masters and the allowed networks.

A lease's subject spells out its terms. Each set of terms has its own rules, and a packet must pass
them all, so a lenient lease cannot loosen a strict one.
"""

import errno
import selectors
import socket
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from typing import NamedTuple, Protocol, Self

from sentinel.core.config.settings import MinionSettings
from sentinel.host.containment.enforcer import RebuildingEnforcer, SecondsLeft, Wanted, lasting
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.model.errors import Invalid, Refused, brief
from sentinel.model.network import Network, by_version, parse_network

_WORDING = {"both": "all traffic", "out": "outgoing traffic"}
#: A master that is away must not delay isolation for long.
_PROBE_SECONDS_BEFORE = 0.5
#: Long enough for a lost SYN to be sent again.
_PROBE_SECONDS_AFTER = 2.5

Endpoint = tuple[str, int]


class IsolationTerms(NamedTuple):
    """Which traffic an isolation drops. `of` and `subject` convert from and to a subject."""

    direction: str
    allow: list[Network]

    @classmethod
    def of(cls, subject: str) -> Self:
        wording, _, listed = subject.partition(" except ")
        for direction, known in _WORDING.items():
            if wording == known:
                return cls(direction, [parse_network(item) for item in listed.split(",") if item])
        raise Invalid(f"{brief(subject)} does not describe an isolation")

    def subject(self) -> str:
        listed = ",".join(item for items in by_version(self.allow).values() for item in items)
        return _WORDING[self.direction] + (f" except {listed}" if listed else "")


class Rules(Protocol):
    """The packet filter's side of isolation: nftables or iptables."""

    def rebuild(self, wanted: SecondsLeft) -> None: ...

    def drift(self, wanted: SecondsLeft) -> str | None: ...


def _reachable(endpoints: Iterable[Endpoint], seconds: float) -> set[Endpoint]:
    """Return the endpoints that answer. A refused connection counts, since the route is open."""
    reached, deadline = set(), time.monotonic() + seconds
    with ExitStack() as stack, selectors.PollSelector() as selector:
        for endpoint in endpoints:
            with suppress(OSError):
                family = socket.AF_INET6 if ":" in endpoint[0] else socket.AF_INET
                probe = stack.enter_context(socket.socket(family))
                probe.setblocking(False)
                if probe.connect_ex(endpoint) in (0, errno.EINPROGRESS):
                    selector.register(probe, selectors.EVENT_WRITE, (probe, endpoint))
        while selector.get_map() and (remaining := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(remaining):
                probe, endpoint = key.data
                selector.unregister(probe)
                if probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) in (0, errno.ECONNREFUSED):
                    reached.add(endpoint)
    return reached


class Isolation(RebuildingEnforcer):
    """The enforcer of `isolation` leases. It checks that the masters stay reachable."""

    def __init__(
        self, rules: Rules, protection: ProtectedAddresses, settings: MinionSettings
    ) -> None:
        self._protection = protection
        self._settings = settings
        self._rules = rules

    def rebuild(self, wanted: SecondsLeft) -> None:
        self._rules.rebuild(wanted)

    def drift(self, wanted: SecondsLeft) -> str | None:
        return self._rules.drift(wanted)

    def check_allowed(self, subject: str) -> None:
        if IsolationTerms.of(subject).subject() != subject:
            raise Invalid(f"{brief(subject)} is not an isolation in its usual spelling")

    def _masters(self) -> list[Endpoint]:
        """Look the masters up now, since afterwards the name servers may be out of reach."""
        settings, resolve = self._settings, self._protection.resolve_master
        addresses = (address for name in settings.master for address in resolve(name))
        return [(address, port) for address in addresses for port in settings.master_ports]

    def enforce(self, subjects: Collection[str], wanted: Wanted) -> None:
        """If this raises, the lease manager undoes the isolation."""
        is_new = self.drift(lasting(wanted.all()))
        reachable_before = _reachable(self._masters(), _PROBE_SECONDS_BEFORE) if is_new else set()
        self.rebuild(lasting(wanted.all()))
        if lost := reachable_before - _reachable(reachable_before, _PROBE_SECONDS_AFTER):
            address, port = min(lost)
            raise Refused(
                f"isolation cut this minion off from port {port} of its master {address}, "
                "and was undone",
                hint="if the way there leads through a tunnel, put its far end in `allow`, "
                "or in `protected`",
            )
