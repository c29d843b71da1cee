"""Blocks and isolation as iptables rules. They do what the nftables ones do.

What is let through returns, rather than being accepted, so the host's own mangle rules still apply.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from sentinel.host.containment.enforcer import SecondsLeft
from sentinel.host.containment.iptables import NOTHING, Chains, Plan, Rule
from sentinel.host.containment.isolation import IsolationTerms
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.model.network import Network, by_version

_ICMP6 = "-p ipv6-icmp --icmpv6-type"
#: DHCP, and neighbour discovery.
_NEVER_DROPPED = {
    4: ["-p udp --sport 67:68 --dport 67:68"],
    6: ["-p udp --sport 546:547 --dport 546:547", *(f"{_ICMP6} {n}" for n in range(133, 137))],
}
_MULTICAST_LISTENERS = {4: [], 6: [f"{_ICMP6} {n}" for n in (130, 131, 143)]}
_TOO_BIG = {4: "-p icmp --icmp-type fragmentation-needed", 6: f"{_ICMP6} packet-too-big"}
#: Which address is the other party's.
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


def _with_party(sides: Sequence[str], networks: Iterable[Network], version: int) -> list[str]:
    return [f"{side} {item}" for item in by_version(networks).get(version, ()) for side in sides]


def _to_the_master(ports: Sequence[int], *, inbound: bool) -> list[str]:
    return [f"-p tcp {'--dport' if inbound else '! --syn --sport'} {port}" for port in ports]


def _passing(matches: Iterable[str]) -> list[Rule]:
    return [Rule(match, "RETURN") for match in matches]


class Blocks:
    def __init__(self, table: str, protection: ProtectedAddresses) -> None:
        self._chains = Chains(table, "BLOCK")
        self._protection = protection
        self.check_allowed = protection.check_allowed

    def _plan(self, wanted: SecondsLeft, version: int) -> Plan:
        if not (subjects := sorted(item for item in wanted if (":" in item) == (version == 6))):
            return NOTHING
        plan, protected = Plan({}, {}), self._protection.never_blocked()
        ports = self._protection.served_ports()
        for hook, interface, side in (("PREROUTING", "-i", "-s"), ("POSTROUTING", "-o", "-d")):
            plan.hooks[hook] = chain = self._chains.prefix + hook.removesuffix("ROUTING")
            plan.chains[chain] = [
                *_passing([f"{interface} lo", *_NEVER_DROPPED[version]]),
                *_passing(_to_the_master(ports, inbound=side == "-s")),
                *_passing(_with_party([side], protected, version)),
                *(Rule(f"{side} {subject}", "DROP", wanted[subject]) for subject in subjects),
            ]
        return plan

    def enforce(self, subject: str, seconds: float, everything: Callable[[], SecondsLeft]) -> None:
        self.rebuild(everything())

    def rebuild(self, wanted: SecondsLeft) -> None:
        self._chains.replace(partial(self._plan, wanted))

    def drift(self, wanted: SecondsLeft) -> str | None:
        return self._chains.drift(partial(self._plan, wanted))


class IsolationRules:
    def __init__(self, table: str, protection: ProtectedAddresses) -> None:
        self._chains = Chains(table, "CUT")
        self._protection = protection

    def _plan(self, wanted: SecondsLeft, version: int) -> Plan:
        if not wanted:
            return NOTHING
        plan, protected = Plan({}, {}), self._protection.always_allowed()
        link = [*_NEVER_DROPPED[version], *_MULTICAST_LISTENERS[version]]
        passing = {"INPUT": ["-i lo", *link, _TOO_BIG[version]], "OUTPUT": ["-o lo", *link]}
        ports = self._protection.served_ports()
        for hook, matches in passing.items():
            matches.extend(_to_the_master(ports, inbound=hook == "INPUT"))
        for hook, sides in _SIDES.items():
            plan.hooks[hook] = chain = self._chains.prefix + hook
            plan.chains[chain] = _passing(
                [*passing.get(hook, ()), *_with_party(sides, protected, version)]
            )
            for number, subject in enumerate(sorted(wanted)):
                cut, own = IsolationTerms.of(subject), f"{chain}{number}"
                plan.chains[chain].append(Rule("", own, wanted[subject]))
                rest = _OUTGOING_ONLY[hook] if cut.direction == "out" else [_DROP]
                plan.chains[own] = [*_passing(_with_party(sides, cut.allow, version)), *rest]
        return plan

    def rebuild(self, wanted: SecondsLeft) -> None:
        self._chains.replace(partial(self._plan, wanted))

    def drift(self, wanted: SecondsLeft) -> str | None:
        return self._chains.drift(partial(self._plan, wanted))
