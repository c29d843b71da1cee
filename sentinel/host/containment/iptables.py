"""Blocks and isolation in iptables' mangle table, for hosts without nft.

Traffic that is let through returns instead of being accepted, so the host's own rules still apply.
"""

import math
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import ClassVar, NamedTuple

from sentinel.host import processes
from sentinel.host.containment.enforcer import (
    RULES_DIFFER,
    RebuildingEnforcer,
    SecondsLeft,
    find_program,
)
from sentinel.host.containment.isolation import IsolationTerms
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.model.errors import SentinelError
from sentinel.model.names import derive_id
from sentinel.model.network import Network, by_version

_PROGRAMS = {4: "iptables", 6: "ip6tables"}


class Rule(NamedTuple):
    match: str
    target: str
    #: After this long the kernel stops matching, even if no daemon runs.
    seconds: float | None = None

    def comment(self) -> str:
        return derive_id(self.match, self.target)[:12]

    def line(self, chain: str) -> str:
        words = [f"-A {chain}", self.match]
        if self.seconds is not None:
            end = time.gmtime(math.ceil(time.clock_gettime(time.CLOCK_REALTIME) + self.seconds))
            words.append(time.strftime("-m time --datestop %Y-%m-%dT%H:%M:%S", end))
        return " ".join([*words, f"-m comment --comment {self.comment()} -j {self.target}"])


class Plan(NamedTuple):
    """The chains and rules that one IP version should have."""

    chains: dict[str, list[Rule]]
    #: The chain that each built-in one jumps to first.
    hooks: dict[str, str]


_NO_RULES = Plan({}, {})


def run(name: str, *arguments: str, script: str = "") -> str:
    if not (program := find_program(name)):
        raise SentinelError(f"{name} is not installed", hint="install nftables, or iptables")
    process = processes.start([program, *arguments], env={"LC_ALL": "C"})
    done = processes.communicate(process, script.encode(), timeout=30, limit=256 << 20)
    if not done.retcode:
        return done.stdout
    if re.search("Permission denied|not permitted", done.stderr):
        raise SentinelError("this user may not change the firewall", hint="run as root")
    raise SentinelError(f"{name} failed: {done.stderr.strip()[:500]}")


def _versions() -> list[int]:
    return [4, 6] if os.path.exists("/proc/net/if_inet6") else [4]


class _Listing:
    """The kernel's present chains that have a prefix. Each rule is identified by its comment."""

    def __init__(self, version: int, prefix: str) -> None:
        self.comments: dict[str, list[str]] = {}
        self.jumps: list[str] = []
        #: The jumps to these chains that no earlier rule lets a packet bypass.
        self.hooks: dict[str, str] = {}
        bypassed = set()
        for line in run(f"{_PROGRAMS[version]}-save", "-t", "mangle").split("\n"):
            words = line.split()
            if line.startswith(f":{prefix}"):
                self.comments[words[0][1:]] = []
            elif not line.startswith("-A "):
                continue
            elif (chain := words[1]) in self.comments:
                found = re.search(r'--comment "?(\w+)', line)
                self.comments[chain].append(found[1] if found else "")
            elif words[-1] in self.comments:
                self.jumps.append(line)
                if len(words) == 4 and chain not in bypassed:
                    self.hooks[chain] = words[-1]
            elif words[-1] in ("ACCEPT", "RETURN"):
                bypassed.add(chain)


class _OwnChains(ABC):
    """The chains of one kind of lease. Both IP versions are always rebuilt as a whole."""

    #: It is part of each chain's name.
    purpose: ClassVar[str]

    def __init__(self, table: str, protection: ProtectedAddresses) -> None:
        # A chain's name has 28 characters at most.
        table_hash = "" if table == "sentinel" else derive_id(table)[:4]
        self._prefix = f"SENTINEL{table_hash}-{self.purpose}-"
        self._protection = protection

    @abstractmethod
    def _plan(self, wanted: SecondsLeft, version: int) -> Plan: ...

    def rebuild(self, wanted: SecondsLeft) -> None:
        for version in _versions():
            plan, old = self._plan(wanted, version), _Listing(version, self._prefix)
            lines = [f":{chain} - [0:0]" for chain in sorted({*old.comments, *plan.chains})]
            lines += [f"-D{jump[2:]}" for jump in old.jumps]
            lines += [rule.line(chain) for chain, rules in plan.chains.items() for rule in rules]
            lines += [f"-I {hook} 1 -j {chain}" for hook, chain in plan.hooks.items()]
            lines += [f"-X {chain}" for chain in old.comments if chain not in plan.chains]
            if lines:
                script = "\n".join(["*mangle", *lines, "COMMIT", ""])
                run(f"{_PROGRAMS[version]}-restore", "--noflush", "--wait", script=script)
        if drift := self.drift(wanted):
            raise SentinelError(f"the firewall change did not take effect: {drift}")

    def drift(self, wanted: SecondsLeft) -> str | None:
        for version in _versions():
            plan, listing = self._plan(wanted, version), _Listing(version, self._prefix)
            if listing.hooks != plan.hooks:
                return "the jumps to Sentinel's chains were changed"
            expected = {chain: [*map(Rule.comment, rules)] for chain, rules in plan.chains.items()}
            if listing.comments != expected:
                return RULES_DIFFER
        return None


_ICMP6 = "-p ipv6-icmp --icmpv6-type"
#: DHCP, and neighbour discovery.
_NEVER_DROPPED = {
    4: ["-p udp --sport 67:68 --dport 67:68"],
    6: ["-p udp --sport 546:547 --dport 546:547", *(f"{_ICMP6} {n}" for n in range(133, 137))],
}
_MULTICAST_LISTENERS = {4: [], 6: [f"{_ICMP6} {n}" for n in (130, 131, 143)]}
_TOO_BIG = {4: "-p icmp --icmp-type fragmentation-needed", 6: f"{_ICMP6} packet-too-big"}
#: For each built-in chain, which address of a packet is the peer's.
_SIDES = {"INPUT": ["-s"], "OUTPUT": ["-d"], "FORWARD": ["-s", "-d"]}
_DROP = Rule("", "DROP")
_OUTGOING_ONLY = {
    "INPUT": [
        Rule("-m conntrack --ctdir REPLY", "DROP"),
        # A connection that predates tracking would be taken for an incoming one.
        Rule("-p tcp ! --syn -m conntrack --ctstate NEW", "DROP"),
    ],
    "OUTPUT": [Rule("-m conntrack --ctdir REPLY", "RETURN"), _DROP],
    "FORWARD": [_DROP],
}


def _peer_matches(sides: Sequence[str], networks: Iterable[Network], version: int) -> list[str]:
    return [f"{side} {item}" for item in by_version(networks).get(version, ()) for side in sides]


def _master_port_matches(ports: Sequence[int], *, inbound: bool) -> list[str]:
    return [f"-p tcp {'--dport' if inbound else '! --syn --sport'} {port}" for port in ports]


def _return_rules(matches: Iterable[str]) -> list[Rule]:
    return [Rule(match, "RETURN") for match in matches]


def _block_matches(side: str, subject: str) -> list[str]:
    network, _, port = subject.partition(" ")
    own_port = "--dport" if side == "-s" else "--sport"
    limited = [f"{side} {network} -p {protocol} {own_port} {port}" for protocol in ("tcp", "udp")]
    return limited if port else [f"{side} {network}"]


class Blocks(_OwnChains, RebuildingEnforcer):
    """The enforcer of `firewall` leases on a host that uses iptables."""

    purpose, limits_ports = "BLOCK", True

    def check_allowed(self, subject: str) -> None:
        self._protection.check_allowed(subject)

    def refusals(self, subjects: Collection[str]) -> dict[str, Exception]:
        return self._protection.refusals(subjects)

    def _plan(self, wanted: SecondsLeft, version: int) -> Plan:
        if not (subjects := sorted(item for item in wanted if (":" in item) == (version == 6))):
            return _NO_RULES
        plan, protected = Plan({}, {}), self._protection.never_blocked()
        ports = self._protection.served_ports()
        for hook, interface, side in (("PREROUTING", "-i", "-s"), ("POSTROUTING", "-o", "-d")):
            plan.hooks[hook] = chain = self._prefix + hook.removesuffix("ROUTING")
            plan.chains[chain] = [
                *_return_rules([f"{interface} lo", *_NEVER_DROPPED[version]]),
                *_return_rules(_master_port_matches(ports, inbound=side == "-s")),
                *_return_rules(_peer_matches([side], protected, version)),
                *(
                    Rule(each, "DROP", wanted[s])
                    for s in subjects
                    for each in _block_matches(side, s)
                ),
            ]
        return plan


class IsolationRules(_OwnChains):
    """The rules of `isolation` leases on a host that uses iptables."""

    purpose = "CUT"

    def _plan(self, wanted: SecondsLeft, version: int) -> Plan:
        if not wanted:
            return _NO_RULES
        plan, protected = Plan({}, {}), self._protection.always_allowed()
        link = [*_NEVER_DROPPED[version], *_MULTICAST_LISTENERS[version]]
        passing = {"INPUT": ["-i lo", *link, _TOO_BIG[version]], "OUTPUT": ["-o lo", *link]}
        ports = self._protection.served_ports()
        for hook, matches in passing.items():
            matches.extend(_master_port_matches(ports, inbound=hook == "INPUT"))
        for hook, sides in _SIDES.items():
            plan.hooks[hook] = chain = self._prefix + hook
            plan.chains[chain] = _return_rules(
                [*passing.get(hook, ()), *_peer_matches(sides, protected, version)]
            )
            for number, subject in enumerate(sorted(wanted)):
                terms = IsolationTerms.of(subject)
                lease_chain = f"{chain}{number}"
                plan.chains[chain].append(Rule("", lease_chain, wanted[subject]))
                drops = _OUTGOING_ONLY[hook] if terms.direction == "out" else [_DROP]
                allowed = _return_rules(_peer_matches(sides, terms.allow, version))
                plan.chains[lease_chain] = allowed + drops
        return plan
