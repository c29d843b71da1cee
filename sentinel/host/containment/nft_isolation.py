"""Isolation, in an nftables table of Sentinel's own."""

import math
from collections.abc import Iterable

from sentinel.host.containment.enforcer import RULES_DIFFER, SecondsLeft
from sentinel.host.containment.isolation import IsolationTerms
from sentinel.host.containment.nft_netlink import Table
from sentinel.host.containment.nftables import (
    ABOUT_TO_END,
    FAMILIES,
    NEVER_DROPPED,
    master_port_matches,
    nft,
)
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.model.errors import SentinelError
from sentinel.model.names import derive_id
from sentinel.model.network import Network, by_version

#: Each hook's priority, and which address is the peer's. At these priorities,
#: `input` and `output` see an address as the host's programs know it, whatever NAT makes of it.
_HOOKS = {
    "input": (310, ["saddr"]),
    "output": (-190, ["daddr"]),
    "forward": (-190, ["saddr", "daddr"]),
}
_KEEPS_THE_LINK_UP = [
    *NEVER_DROPPED.values(),
    "icmpv6 type { mld-listener-query, mld-listener-report, mld2-listener-report }",
]
_PASSING = {
    "input": [
        'iif "lo"',
        *_KEEPS_THE_LINK_UP,
        # These come from routers, and large packets to the master stall without them.
        "icmp type destination-unreachable icmp code frag-needed",
        "icmpv6 type packet-too-big",
    ],
    "output": ['oif "lo"', *_KEEPS_THE_LINK_UP],
    "forward": [],
}
_OUTGOING_ONLY = {
    # A connection that predates tracking would be taken for an incoming one.
    "input": ["ct direction reply drop", "ct state new tcp flags & (syn | ack) != syn drop"],
    "output": ["ct direction reply return", "drop"],
    "forward": ["drop"],
}


def _peer_rules(hook: str, networks: Iterable[Network], verdict: str) -> list[str]:
    return [
        f"{FAMILIES[version]} {side} {{ {', '.join(listed)} }} {verdict}"
        for version, listed in by_version(networks).items()
        for side in _HOOKS[hook][1]
    ]


def _isolation_set_name(subject: str) -> str:
    return f"lease_{derive_id(subject)[:12]}"


def _element(family: str, seconds: float) -> str:
    # nft takes no more than eight digits in one unit.
    whole, milliseconds = divmod(max(1, math.ceil(seconds * 1000)), 1000)
    return f"{family} timeout {whole}s{milliseconds}ms"


def _comment(rule: str) -> str:
    return derive_id(rule)[:12]


class IsolationRules:
    """The rules of `isolation` leases on a host that uses nftables.

    A lease's rules apply only while a set holds the packet's address family. The set's members
    time out in the kernel, which ends the isolation even if no daemon runs.
    """

    def __init__(self, table: str, protection: ProtectedAddresses) -> None:
        self._table = Table(f"{table}-isolation")
        self._protection = protection

    def _chains(self, wanted: SecondsLeft) -> dict[str, list[str]]:
        chains, protected = {}, list(self._protection.always_allowed())
        ports = self._protection.served_ports()
        for hook in _HOOKS:
            served = master_port_matches(ports, inbound=hook == "input")
            passing = [*_PASSING[hook], *(served if hook != "forward" else ())]
            chains[hook] = [f"{match} accept" for match in passing]
            chains[hook] += _peer_rules(hook, protected, "accept")
            for subject in sorted(wanted):
                terms, name = IsolationTerms.of(subject), _isolation_set_name(subject)
                chains[hook].append(f"meta nfproto @{name} jump {name}_{hook}")
                drops = _OUTGOING_ONLY[hook] if terms.direction == "out" else ["drop"]
                chains[f"{name}_{hook}"] = [*_peer_rules(hook, terms.allow, "return"), *drops]
        return chains

    def _replacement(self, wanted: SecondsLeft) -> str:
        """Return the script that replaces the table in one atomic step."""
        lines = [f"{verb} table inet {self._table.name}" for verb in ("add", "delete")]
        lines.append(f"table inet {self._table.name} {{")
        for subject, seconds in wanted.items():
            members = ", ".join(_element(family, seconds) for family in ("ipv4", "ipv6"))
            lines += [f"set {_isolation_set_name(subject)} {{", "type nf_proto", "flags timeout"]
            lines += [f"elements = {{ {members} }}", "}"]
        for chain, rules in self._chains(wanted).items():
            lines.append(f"chain {chain} {{")
            if chain in _HOOKS:
                lines.append(f"type filter hook {chain} priority {_HOOKS[chain][0]};")
            lines += [*(f'{rule} comment "{_comment(rule)}"' for rule in rules), "}"]
        return "\n".join([*lines, "}", ""])

    def rebuild(self, wanted: SecondsLeft) -> None:
        if wanted:
            nft("-f", "-", script=self._replacement(wanted))
        else:
            self._table.delete()
        if drift := self.drift(wanted):
            raise SentinelError(f"the firewall change did not take effect: {drift}")

    def drift(self, wanted: SecondsLeft) -> str | None:
        if not (listing := self._table.listing()):
            return "the table is gone" if wanted else None
        if not wanted:
            return "the host is isolated without a lease"
        if listing.dormant or listing.hooked != _HOOKS.keys():
            return "the table's chains were changed"
        chains = self._chains(wanted)
        if listing.comments != {name: [*map(_comment, rules)] for name, rules in chains.items()}:
            return RULES_DIFFER
        for subject, seconds in wanted.items():
            name = _isolation_set_name(subject)
            families = self._table.seconds_left(name) if name in listing.sets else ()
            if seconds > ABOUT_TO_END and len(families) < 2:
                return f"{subject} is no longer dropped"
        return None
