"""The addresses that containment never cuts off."""

import contextlib
import time
from collections.abc import Hashable, Iterable
from functools import lru_cache
from ipaddress import ip_address

import msgspec

from sentinel import __version__
from sentinel.core.config.settings import MinionSettings
from sentinel.core.spool import Spool
from sentinel.core.store.connection import StoreError, scalar
from sentinel.core.store.database import Store
from sentinel.host import facts
from sentinel.host.facts import addresses_of
from sentinel.host.interfaces import gateways, packed_addresses
from sentinel.model.errors import Invalid, Refused, brief
from sentinel.model.network import Network, format_network, key_range, parse_network
from sentinel.model.values import to_json

_FROM_MASTER, _MASTERS_PROXIES = "master's list", "master's proxies"
_LOOPBACK = ("127.0.0.0/8", "::1")
#: Routers, and a cloud's metadata service, have addresses in these.
_LINK_LOCAL = ("169.254.0.0/16", "fe80::/10")
#: A router can have a million routes. Reading them may take at most this share of the time.
_ROUTE_READING_SHARE = 0.02
_decode_networks = msgspec.json.Decoder(list[str]).decode


# Every block asks for the same few networks.
@lru_cache(maxsize=4096)
def _network(item: Hashable) -> Network:
    return parse_network(ip_address(item) if isinstance(item, bytes) else item)


_key_range = lru_cache(maxsize=4096)(key_range)


def _own_networks() -> list[Network]:
    return [_network(item) for item in (*_LOOPBACK, *packed_addresses())]


class ProtectedAddresses:
    """Collects the protected networks from the settings, the master and the host's own routes."""

    def __init__(self, store: Store, spool: Spool, settings: MinionSettings) -> None:
        self._store = store
        self._spool = spool
        self._settings = settings
        self._gateways: list[str] = []
        self._gateways_due = 0.0

    def _load(self, source: str) -> list[str]:
        sql = "SELECT networks FROM protected WHERE source = ?"
        return _decode_networks(scalar(self._store, sql, source, default="[]"))

    def _save(self, source: str, networks: Iterable[str]) -> None:
        if (wanted := sorted(set(networks))) != self._load(source):
            with self._spool.urgent() as tx:
                sql = "INSERT OR REPLACE INTO protected VALUES (?, ?)"
                tx.execute(sql, source, to_json(wanted))

    def keep_masters_list(self, networks: list[str]) -> None:
        self._save(_FROM_MASTER, (format_network(parse_network(text)) for text in networks))

    def keep_masters_proxies(self, networks: list[str]) -> None:
        self._save(_MASTERS_PROXIES, (format_network(parse_network(text)) for text in networks))

    def trusted_proxies(self) -> list[str]:
        return sorted({*self._settings.trusted_proxies, *self._load(_MASTERS_PROXIES)})

    def resolve_master(self, name: str) -> list[str]:
        """Return a master's addresses, or if the lookup fails, those from the last that worked."""
        with contextlib.suppress(Invalid):
            return [format_network(_network(name))]
        if (addresses := addresses_of(name)) is not None:
            self._save(name, addresses)
        return self._load(name)

    def master_addresses(self) -> list[str]:
        names = self._settings.master
        return [each for name in names for each in self._load(name) or self.resolve_master(name)]

    def always_allowed(self) -> dict[Network, str]:
        """Return each network that even an isolated host must reach, and why."""
        settings = self._settings
        sources: dict[str, Iterable[Hashable]] = {
            "a name server": facts.resolvers() if settings.protect_resolvers else (),
            "protected by the master": self._load(_FROM_MASTER),
            "protected on this minion": settings.protected,
            "the master": self.master_addresses(),
        }
        return {_network(item): why for why, items in sources.items() for item in items}

    def _current_gateways(self) -> list[str]:
        if time.monotonic() >= self._gateways_due:
            start = time.thread_time()
            self._gateways = gateways()
            cost = time.thread_time() - start
            self._gateways_due = time.monotonic() + cost / _ROUTE_READING_SHARE
        return self._gateways

    def never_blocked(self) -> dict[Network, str]:
        """Return each network that passes every block, and why.

        Isolation does cut the gateway's own services and the metadata service, since an intruder
        could use them. Packets to the master are routed all the same.
        """
        local = dict.fromkeys(_LINK_LOCAL, "link-local addresses")
        local |= dict.fromkeys(self._current_gateways(), "a gateway")
        local |= dict.fromkeys(self.trusted_proxies(), "a trusted proxy")
        return {_network(k): why for k, why in local.items()} | self.always_allowed()

    def served_ports(self) -> tuple[int, ...]:
        """Return the master's ports if it runs on this host. Minions must still reach them."""
        masters = [_network(address) for address in self.master_addresses()]
        is_here = any(own.overlaps(master) for own in _own_networks() for master in masters)
        return self._settings.master_ports if is_here else ()

    def note_changes(self, kind: str) -> bool:
        """Whether the protected addresses or the release differ since the last call for this kind.

        Either changes a packet filter's rules. At boot, for one, the gateway comes after them.
        """
        inputs = (__version__, *self.never_blocked(), *self.served_ports())
        source, now = f"in the rules of {kind}", sorted(set(map(str, inputs)))
        if has_changed := now != self._load(source):
            # The repair that follows must not depend on free disk space.
            with contextlib.suppress(StoreError):
                self._save(source, now)
        return has_changed

    def protected_networks(self) -> dict[Network, str]:
        return dict.fromkeys(_own_networks(), "this host") | self.never_blocked()

    def refusals(self, subjects: Iterable[str]) -> dict[str, Exception]:
        """Return an error for each subject that must not be blocked."""
        protected = [
            (*_key_range(each), each, why) for each, why in self.protected_networks().items()
        ]
        refusals: dict[str, Exception] = {}
        for spelling in subjects:
            try:
                if format_network(subject := parse_network(spelling)) != spelling:
                    raise Invalid(f"{brief(spelling)} is not a network in its usual spelling")
                first, last = key_range(subject)
                for start, end, network, why in protected:
                    if start <= last and first <= end:
                        cut_off = f"{format_network(network)} ({why})"
                        raise Refused(f"blocking {spelling} would cut off {cut_off}")
            except (Invalid, Refused) as error:
                refusals[spelling] = error
        return refusals

    def check_allowed(self, subject: str) -> None:
        if refusal := self.refusals([subject]).get(subject):
            raise refusal
