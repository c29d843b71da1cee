"""Blocks a network on a router, with a static route that discards all traffic to it."""

import contextlib
import re
import socket
from collections.abc import Callable, Iterator

from sentinel.host.proxies.device.console import Console
from sentinel.host.proxies.device.session import Session
from sentinel.model.errors import Refused, SentinelError
from sentinel.model.network import Address, parse_address, parse_network
from sentinel.model.values import Data
from sentinel.plugin.containment import ReversibleAction

#: Finds the addresses that the device needs: its interfaces', its peers' and its next hops.
_NEEDED = re.compile(
    r"(?m)(?:(?:ip|ipv6|inet6?) address|neighbor|next-hop|default-gateway) (\S+)"
    r"|^[^\S\n]*(?:ip|ipv6) route (?:vrf \S+ )?(?:\S+/\d+|\S+ \S+) (.*)"
)


def _needed_by_device(config: str) -> Iterator[Address]:
    for match in _NEEDED.finditer(config):
        for word in (match[1] or match[2]).split():
            with contextlib.suppress(ValueError):
                yield parse_address(word.partition("/")[0])


def _refuse_if_covered(subject: str, address: Address, why: str) -> None:
    if address in parse_network(subject):
        raise Refused(f"blocking {subject} would cut off {address} ({why})")


class DiscardRoute(ReversibleAction):
    """The action behind `firewall.block` on a device. The undo restores the earlier routes."""

    def __init__(self, console: Console, check_network: Callable[[str], None]) -> None:
        self._console, self._dialect = console, console.dialect
        self._check_network = check_network

    def check_allowed(self, subject: str) -> None:
        # This covers each address of the master's host, and so the one that it connects from.
        self._check_network(subject)
        try:
            found = socket.getaddrinfo(host := self._console.settings.host, None)
        except (OSError, UnicodeError) as error:
            raise SentinelError(f"cannot look up {host}: {error}") from None
        for *_, peer in found:
            _refuse_if_covered(subject, parse_address(str(peer[0])), "the device")

    def _null_route(self, subject: str) -> str:
        return f"{self._dialect.route_to(parse_network(subject))} {self._dialect.nowhere}"

    def _routes(self, session: Session, subject: str) -> list[str]:
        start = f"{self._dialect.route_to(parse_network(subject))} "
        lines = session.run(self._dialect.show_routes).split("\n")
        return [line.rstrip() for line in lines if line.startswith(start)]

    def _reroute(self, session: Session, subject: str, old: list[str], new: list[str]) -> None:
        self._console.change(session, self._dialect.reroute(parse_network(subject), old, new))

    def read_original(self, subject: str) -> Data:
        with self._console.session() as session:
            self._console.require_settled(session)
            for address in _needed_by_device(session.run(self._dialect.show_config)):
                _refuse_if_covered(subject, address, "the device's own address, next hop or peer")
            return {"routes": self._routes(session, subject)}

    def apply(self, subject: str, original: Data) -> None:
        # Another route for the same network would share its traffic.
        with self._console.session() as session:
            routes, wanted = self._routes(session, subject), [self._null_route(subject)]
            if routes != wanted:
                self._reroute(session, subject, routes, wanted)

    def find_drift(self, subject: str, original: Data) -> str | None:
        with self._console.session() as session:
            is_discarded = self._routes(session, subject) == [self._null_route(subject)]
        return None if is_discarded else f"the device does not discard traffic to {subject}"

    def undo(self, subject: str, original: Data) -> None:
        with self._console.session() as session:
            self._console.require_settled(session)
            routes, old = self._routes(session, subject), original["routes"]
            added_since = [line for line in routes if line not in (*old, self._null_route(subject))]
            wanted = [*old, *added_since]
            if set(routes) == set(wanted):
                # An earlier attempt may have been interrupted before it saved.
                self._console.save(session)
                return
            self._reroute(session, subject, routes, wanted)
            if {*self._routes(session, subject)} != {*wanted}:
                raise SentinelError(f"the routes to {subject} are not as they were")
