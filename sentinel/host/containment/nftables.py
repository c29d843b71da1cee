"""Blocks and isolation, each in an nftables table of Sentinel's own.

Blocks have one set per address family and prefix length. Members of a set can't overlap, so nested
ranges each keep their own kernel timeout, which ends a block even if no daemon runs.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from sentinel.host import processes
from sentinel.host.containment.enforcer import SecondsLeft, find_program
from sentinel.host.containment.isolation import IsolationTerms
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.model.errors import SentinelError
from sentinel.model.names import derive_id
from sentinel.model.network import Network, by_version, format_network, parse_network

#: Both hooks also see forwarded packets. The first comes before connection tracking and NAT,
#: so established flows and published container ports are cut too.
BLOCK_CHAINS = {
    "inbound": ("prerouting", -310, "iif", "saddr"),
    "outbound": ("postrouting", 310, "oif", "daddr"),
}
NEVER_DROPPED = {
    "neighbour discovery": "icmpv6 type { nd-router-solicit, nd-router-advert, "
    "nd-neighbor-solicit, nd-neighbor-advert }",
    "dhcp": "udp sport { 67, 68 } udp dport { 67, 68 }",
    "dhcpv6": "udp sport { 546, 547 } udp dport { 546, 547 }",
}
FAMILIES = {4: "ip", 6: "ip6"}
#: An element this near its end may already have timed out.
_ABOUT_TO_END = 1.0


def nft(*arguments: str, script: str = "") -> str:
    if not (program := find_program("nft")):
        raise SentinelError("nft is not installed", hint="install the nftables package")
    process = processes.start([program, *arguments], env={"LC_ALL": "C"})
    done = processes.communicate(process, script.encode(), timeout=30, limit=256 << 20)
    if not done.retcode:
        return done.stdout
    if "Operation not permitted" in done.stderr:
        raise SentinelError("this user may not change the firewall", hint="run as root")
    kind = _NoSuchObject if "No such file or directory" in done.stderr else SentinelError
    raise kind(f"nft failed: {done.stderr.strip()[:500]}")


class _NoSuchObject(SentinelError):
    """The table or the set does not exist."""


def master_port_matches(ports: Sequence[int], *, inbound: bool) -> list[str]:
    """Match minions' connections to a master on this host, but no outgoing connection."""
    side = "dport" if inbound else "flags & (syn | ack) != syn tcp sport"
    return [f"tcp {side} {port}" for port in ports]


def _set_for(network: Network) -> str:
    return f"blocked{network.version}_{network.prefixlen}"


def element(subject: str, seconds: float) -> str:
    # nft takes no more than eight digits in one unit.
    whole, milliseconds = divmod(max(1, math.ceil(seconds * 1000)), 1000)
    return f"{subject} timeout {whole}s{milliseconds}ms"


def _subject_of(member: Any) -> str:
    value = member["elem"]["val"] if isinstance(member, dict) and "elem" in member else member
    if isinstance(value, dict) and "prefix" in value:
        return f"{value['prefix']['addr']}/{value['prefix']['len']}"
    return str(value)


class Listing:
    """The kernel's present table. Each rule is identified by its comment."""

    def __init__(self, text: str) -> None:
        self.comments: dict[str, list[str]] = {}
        #: The members of each set.
        self.sets: dict[str, list[str]] = {}
        self.hooked: set[str] = set()
        self.dormant = False
        for entry in msgspec.json.decode(text)["nftables"]:
            ((kind, item),) = entry.items()
            if kind == "rule":
                self.comments.setdefault(item["chain"], []).append(item.get("comment", ""))
            elif kind == "chain":
                self.comments.setdefault(item["name"], [])
                if item.get("hook"):
                    self.hooked.add(item["name"])
            elif kind == "set":
                self.sets[item["name"]] = [*map(_subject_of, item.get("elem", ()))]
            elif kind == "table":
                self.dormant = bool(item.get("flags"))


def list_table(name: str, *options: str) -> Listing | None:
    try:
        return Listing(nft("--json", *options, "list", "table", "inet", name))
    except _NoSuchObject:
        return None


def replace_table(name: str, definition: str) -> None:
    """Replace a table in one atomic step. With no definition, remove it."""
    nft("-f", "-", script=f"add table inet {name}\ndelete table inet {name}\n{definition}")


class Firewall:
    """The enforcer of `firewall` leases on a host that uses nftables."""

    def __init__(self, table: str, protection: ProtectedAddresses) -> None:
        self._name = table
        self._table = f"inet {table}"
        self._protection = protection
        self.check_allowed = protection.check_allowed

    def enforce(self, subject: str, seconds: float, all_wanted: Callable[[], SecondsLeft]) -> None:
        """Block one subject. While the table is intact, this costs the same however full it is."""
        members = f"element {self._table} {_set_for(parse_network(subject))}"
        try:
            nft("-f", "-", script=f"create {members} {{ {element(subject, seconds)} }}")
            listing = list_table(self._name, "--terse")
            if listing and not self._table_drift(listing):
                return
        except SentinelError:
            pass  # No table yet, a new prefix length, or an element whose timeout must change.
        self.rebuild(all_wanted())

    def rebuild(self, wanted: SecondsLeft) -> None:
        replace_table(self._name, self._definition(wanted) if wanted else "")
        if drift := self.drift(wanted):
            raise SentinelError(f"the firewall change did not take effect: {drift}")

    def drift(self, wanted: SecondsLeft) -> str | None:
        lasting = [subject for subject, seconds in wanted.items() if seconds > _ABOUT_TO_END]
        if not (listing := list_table(self._name)):
            return "the table is gone" if lasting else None
        members = (member for members in listing.sets.values() for member in members)
        present = {subject if subject in wanted else _canonical(subject) for subject in members}
        if extra := present - wanted.keys():
            return f"{min(extra)} is blocked without a lease"
        missing = (f"{each} is no longer blocked" for each in lasting if each not in present)
        return self._table_drift(listing) or next(missing, None)

    def _table_drift(self, listing: Listing) -> str | None:
        if listing.dormant or listing.hooked != BLOCK_CHAINS.keys():
            return "the table's chains were changed"
        for chain, rules in self._chains(listing.sets).items():
            if listing.comments[chain] != list(rules):
                return "the table's rules, or the protected addresses, have changed"
        return None

    def _chains(self, sets: Iterable[str]) -> dict[str, dict[str, str]]:
        allowed, ports = list(self._protection.never_blocked()), self._protection.served_ports()
        return {chain: self._rules(chain, allowed, ports, sets) for chain in BLOCK_CHAINS}

    def _rules(
        self, chain: str, allowed: list[Network], ports: Sequence[int], sets: Iterable[str]
    ) -> dict[str, str]:
        """Return a chain's rules, by their comments."""
        _, _, interface, side = BLOCK_CHAINS[chain]
        rules = {"loopback": f'{interface} "lo" accept'}
        rules |= {name: f"{match} accept" for name, match in NEVER_DROPPED.items()}
        served = master_port_matches(ports, inbound=side == "saddr")
        for port, match in zip(ports, served, strict=True):
            rules[f"master {port}"] = f"{match} accept"
        for version, networks in by_version(allowed).items():
            listed = ", ".join(networks)
            match = f"{FAMILIES[version]} {side} {{ {listed} }}"
            rules[f"protected {derive_id(listed)[:12]}"] = f"{match} accept"
        for name in sorted(sets):
            family = "ip6" if name.startswith("blocked6") else "ip"
            rules[name] = f"{family} {side} @{name} counter drop"
        return rules

    def _definition(self, wanted: SecondsLeft) -> str:
        sets: dict[str, tuple[Network, list[str]]] = {}
        for subject, seconds in wanted.items():
            network = parse_network(subject)
            sets.setdefault(_set_for(network), (network, []))[1].append(element(subject, seconds))
        lines = [f"table {self._table} {{"]
        for name, (sample, elements) in sets.items():
            flags = "timeout" if sample.num_addresses == 1 else "interval, timeout"
            lines += [f"set {name} {{", f"type ipv{sample.version}_addr", f"flags {flags}"]
            lines += [f"elements = {{ {', '.join(elements)} }}", "}"]
        for chain, rules in self._chains(sets).items():
            hook, priority, _, _ = BLOCK_CHAINS[chain]
            lines += [f"chain {chain} {{", f"type filter hook {hook} priority {priority};"]
            lines += [*(f'{rule} comment "{comment}"' for comment, rule in rules.items()), "}"]
        return "\n".join([*lines, "}", ""])


def _canonical(subject: str) -> str:
    """Spell an address as Python does. nft writes a few IPv6 addresses differently."""
    try:
        return format_network(parse_network(subject))
    except SentinelError:
        return subject


#: For isolation: each hook's priority, and which address is the peer's. At these priorities,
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


def _comment(rule: str) -> str:
    return derive_id(rule)[:12]


class IsolationRules:
    """The rules of `isolation` leases on a host that uses nftables.

    A lease's rules apply only while a set holds the packet's address family. The set's members
    time out in the kernel, which ends the isolation even if no daemon runs.
    """

    def __init__(self, table: str, protection: ProtectedAddresses) -> None:
        self._name = f"{table}-isolation"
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

    def _definition(self, wanted: SecondsLeft) -> str:
        lines = [f"table inet {self._name} {{"]
        for subject, seconds in wanted.items():
            members = ", ".join(element(family, seconds) for family in ("ipv4", "ipv6"))
            lines += [f"set {_isolation_set_name(subject)} {{", "type nf_proto", "flags timeout"]
            lines += [f"elements = {{ {members} }}", "}"]
        for chain, rules in self._chains(wanted).items():
            lines.append(f"chain {chain} {{")
            if chain in _HOOKS:
                lines.append(f"type filter hook {chain} priority {_HOOKS[chain][0]};")
            lines += [*(f'{rule} comment "{_comment(rule)}"' for rule in rules), "}"]
        return "\n".join([*lines, "}", ""])

    def rebuild(self, wanted: SecondsLeft) -> None:
        replace_table(self._name, self._definition(wanted) if wanted else "")
        if drift := self.drift(wanted):
            raise SentinelError(f"the firewall change did not take effect: {drift}")

    def drift(self, wanted: SecondsLeft) -> str | None:
        if not (listing := list_table(self._name)):
            return "the table is gone" if wanted else None
        if not wanted:
            return "the host is isolated without a lease"
        if listing.dormant or listing.hooked != _HOOKS.keys():
            return "the table's chains were changed"
        chains = self._chains(wanted)
        if listing.comments != {name: [*map(_comment, rules)] for name, rules in chains.items()}:
            return "the table's rules, or the protected addresses, have changed"
        for subject, seconds in wanted.items():
            families = listing.sets.get(_isolation_set_name(subject), ())
            if seconds > _ABOUT_TO_END and len(families) < 2:
                return f"{subject} is no longer dropped"
        return None
