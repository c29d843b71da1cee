"""Works out who a request's client is, when a proxy or a CDN may stand between."""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sentinel.model.network import Network, parse_address, parse_network

#: An address is taken for a proxy's once this many kinds of browser have had pages through it.
_SHARED_AGENTS = 20
_MAX_ADDRESSES = 5000
_MAX_HOPS = 20
_WITH_PORT = re.compile(r"\[([^\]]+)\](?::\d{1,5})?|([\d.]+):\d{1,5}|([^(]+)\(\d{1,5}\)")
_NOT_LISTED = "list it under `trusted_proxies`"


@lru_cache(maxsize=4096)
def plain_address(text: str) -> str | None:
    """The address in its usual spelling, without brackets or a port. None if it is none."""
    if with_port := _WITH_PORT.fullmatch(text := text.strip()):
        text = next(filter(None, with_port.groups()))
    try:
        return str(parse_address(text))
    except ValueError:
        return None


class Client(NamedTuple):
    #: None if the log does not say.
    address: str | None
    #: The proxy that the request came through, if any.
    proxy: str | None = None
    #: Why a block of this address might hit others than the attacker.
    doubt: str | None = None


def _find(networks: Iterable[tuple[Network, str]], address: str) -> str | None:
    parsed = ipaddress.ip_address(address)
    return next((name for network, name in networks if parsed in network), None)


class Clients:
    def __init__(self, trusted_proxies: list[str], cdn_networks: dict[str, list[str]]) -> None:
        trusted = [(parse_network(each), "trusted") for each in trusted_proxies]
        cdns = [(parse_network(each), name) for name, all in cdn_networks.items() for each in all]
        self.has_proxies = bool(trusted)
        self.is_trusted = lru_cache(maxsize=4096)(lambda address: bool(_find(trusted, address)))
        self._cdn_of = lru_cache(maxsize=1024)(lambda address: _find(cdns, address))
        #: By address as it was logged, the browsers that have been served, as hashes.
        self._agents: dict[str, tuple[int, ...]] = {}

    def note_served(self, logged_address: str, user_agent: str | None) -> None:
        """Called for each ordinary request, so it must be quick."""
        agent, known = hash(user_agent), self._agents.get(logged_address, ())
        if agent not in known and len(known) < _SHARED_AGENTS:
            if len(self._agents) >= _MAX_ADDRESSES:
                busiest = sorted(self._agents.items(), key=lambda item: len(item[1]))
                self._agents = dict(busiest[-_MAX_ADDRESSES // 5 :])
            self._agents[logged_address] = (*known, agent)

    def _first_untrusted(self, forwarded_for: str) -> str | None:
        """Each proxy appends its own client. What comes before that is the client's own text."""
        for hop in reversed(forwarded_for.rsplit(",", _MAX_HOPS)):
            if not (address := plain_address(hop[:100])) or not self.is_trusted(address):
                return address
        return None

    def resolve(self, logged: str | None, forwarded_for: str | None, named: str | None) -> Client:
        """`logged` is the peer, and `named` is whom the server itself took for the client."""
        if logged is None and forwarded_for:
            doubt = "the log has only X-Forwarded-For, which a client can write"
            return Client(self._first_untrusted(forwarded_for), None, doubt)
        if not (peer := plain_address((logged or "")[:100])):
            return Client(None)
        if self.is_trusted(peer):
            return Client(self._first_untrusted(forwarded_for or named or ""), peer)
        if (other := named and plain_address(named[:100])) and other != peer:
            return Client(other, peer, f"only the proxy {peer} names this client; {_NOT_LISTED}")
        return Client(peer, None, self._why_shared(peer, logged or ""))

    def _why_shared(self, address: str, logged: str) -> str | None:
        if cdn := self._cdn_of(address):
            return f"{address} belongs to {cdn}; if your site is behind it, {_NOT_LISTED}"
        if len(self._agents.get(logged, ())) >= _SHARED_AGENTS:
            return f"many different browsers use {address}; if it is your proxy, {_NOT_LISTED}"
        return None
