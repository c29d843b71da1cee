"""An operator's own nftables tables. The table that holds Sentinel's leases is refused."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from sentinel.host.system import rule_options
from sentinel.host.system.lockout import change_unless_lockout
from sentinel.host.system.names import matching
from sentinel.host.system.programs import run, write_file
from sentinel.model.errors import Invalid, Refused
from sentinel.model.values import Data, to_bytes
from sentinel.plugin.context import Context
from sentinel.plugin.states import NotYet

Family = Literal["ipv4", "ip4", "ip", "ipv6", "ip6", "inet", "arp", "bridge"]
TableName = Annotated[str, matching("table", r"[A-Za-z_][\w.-]*", "write it like filter")]
OPTIONS = {
    **dict.fromkeys(("if", "of", "iifname", "oifname"), rule_options.Interface),
    **dict.fromkeys(("source", "saddr", "destination", "daddr"), rule_options.Networks),
    **dict.fromkeys(
        ("proto", "protocol", "match", "connstate", "icmp-type", "limit"), rule_options.Words
    ),
    **dict.fromkeys(("sport", "dport", "sports", "dports", "to-port"), rule_options.Ports),
    **dict.fromkeys(("to-source", "to-destination"), rule_options.Endpoint),
    **dict.fromkeys(("comment", "log-prefix"), rule_options.Label),
    "counter": bool,
    "jump": rule_options.Chain,
}
_FAMILIES = {"ipv4": "ip", "ip4": "ip", "ipv6": "ip6"}
_VERDICTS = ("accept", "drop", "reject", "return", "continue", "log", "queue")
_TRANSLATIONS = ("masquerade", "redirect", "snat", "dnat")
_INTERFACES = {"if": "iifname", "iifname": "iifname", "of": "oifname", "oifname": "oifname"}
_ADDRESSES = {"source": "saddr", "saddr": "saddr", "destination": "daddr", "daddr": "daddr"}
_PORTS = ("sport", "sports", "dport", "dports")
#: What `match` may name. nftables has no modules, so these values are accepted and ignored.
_IGNORED_MATCHES = {"state", "conntrack", "comment", "multiport", "limit", "tcp", "udp", "icmp"}


def _comparison(subject: str, value: str, quote: str = "") -> str:
    negated, rest = rule_options.negation(value)
    items = [f"{quote}{item}{quote}" for item in rest.split(",")]
    operand = items[0] if len(items) == 1 else f"{{ {', '.join(items)} }}"
    return f"{subject} != {operand}" if negated else f"{subject} {operand}"


def _matches(options: Data) -> list[str]:
    if unknown := set(options.get("match", "state").split(",")) - _IGNORED_MATCHES:
        raise Invalid(f"match {min(unknown)} is not supported")
    protocol = (options.get("proto") or options.get("protocol") or "").lower()
    words = [
        _comparison(subject, options[key].replace("+", "*"), '"')
        for key, subject in _INTERFACES.items()
        if key in options
    ]
    if "connstate" in options:
        words.append(_comparison("ct state", options["connstate"].lower()))
    for key in filter(options.__contains__, _ADDRESSES):
        family = "ip6" if ":" in options[key] else "ip"
        words.append(_comparison(f"{family} {_ADDRESSES[key]}", options[key]))
    ports = [key for key in _PORTS if key in options]
    if ports and protocol not in ("tcp", "udp", "sctp", "dccp", "udplite"):
        raise Invalid(f"{ports[0]} needs one protocol that has ports", hint="add proto: tcp")
    words += [_comparison(f"{protocol} {key[:5]}", options[key].replace(":", "-")) for key in ports]
    if "icmp-type" in options:
        words.append(_comparison(f"{protocol or 'icmp'} type", options["icmp-type"]))
    elif protocol and not ports:
        words.append(_comparison("meta l4proto", protocol))
    return words + ([f"limit rate {options['limit']}"] if "limit" in options else [])


def jump_chain(options: Data) -> str | None:
    target: str = options.get("jump", "accept")
    return None if target.lower() in (*_VERDICTS, *_TRANSLATIONS) else target


def rule_text(options: Data) -> str:
    words = _matches(options) + (["counter"] if options.get("counter") else [])
    target = options.get("jump", "").lower()
    if "log-prefix" in options:
        words.append(f'log prefix "{options["log-prefix"]}"')
        target = "" if target == "log" else target
    words.append(f"jump {chain}" if (chain := jump_chain(options)) else target)
    address = options.get("to-source") or options.get("to-destination", "")
    if to := address + (f":{options['to-port']}" if "to-port" in options else ""):
        if target not in _TRANSLATIONS:
            raise Invalid(f"a new address or port needs jump to be {', '.join(_TRANSLATIONS)}")
        words.append(f"to {to}")
    if not any(words):
        raise Invalid("the rule is empty", hint="give at least jump")
    words += [f'comment "{options["comment"]}"'] if "comment" in options else []
    return " ".join(filter(None, words))


def _sort_sets(rule: str) -> str:
    """Sort each set, since nft echoes one as it was written but lists it in the kernel's order."""
    return re.sub(r"(?<=\{ ).*?(?= \})", lambda set_: ", ".join(sorted(set_[0].split(", "))), rule)


class Table:
    """One of the operator's nftables tables."""

    def __init__(self, ctx: Context, name: str, family: str) -> None:
        self._ctx = ctx
        self._lease_tables = [ctx.options["firewall_table"] + end for end in ("", "-isolation")]
        if name in self._lease_tables:
            hint = "use another table, or the firewall.blocked state"
            raise Refused(f"the table {name} holds Sentinel's leases", hint=hint)
        if not ctx.host.which("nft"):
            raise NotYet("nft is not installed")
        self.name = f"{_FAMILIES.get(family, family)} {name}"

    def run(self, command: str, *options: str) -> str:
        return run(self._ctx.host, "nft", "--stateless", *options, command).stdout

    def _tables(self) -> list[str]:
        return re.findall(r"(?m)^table (.+)", self.run("list tables"))

    def exists(self) -> bool:
        return self.name in self._tables()

    def chains(self) -> dict[str, str]:
        """Return each chain's body, with handles."""
        listing = self.run(f"list table {self.name}", "--handle") if self.exists() else ""
        return dict(re.findall(r"(?ms)^\tchain (\S+) \{[^\n]*\n(.*?)^\t\}", listing))

    def rules(self, chain: str) -> list[tuple[str, str]]:
        """Return the text and the handle of each rule in a chain."""
        found = re.findall(r"(?m)^\t\t(.+) # handle (\d+)$", self.chains().get(chain, ""))
        return [(_sort_sets(text), handle) for text, handle in found]

    def as_listed(self, options: Data) -> str:
        """Return the rule as nft would print it, by adding it in an empty network namespace."""
        chains = filter(None, ["sentinel_trial", jump_chain(options)])
        script = [
            f"add table {self.name}",
            *(f"add chain {self.name} {chain}" for chain in chains),
            f"add rule {self.name} sentinel_trial {rule_text(options)}",
        ]
        host = self._ctx.host
        nft = (host.which("nft") or "nft", "--stateless", "--echo", "; ".join(script))
        echoed = run(host, "unshare", "--net", *nft).stdout
        rule = echoed.partition(f"add rule {self.name} sentinel_trial ")[2].partition("\n")[0]
        return _sort_sets(rule)

    def _restore_script(self, table: str) -> str:
        """Return a script that restores the table to how it is now."""
        listing = self.run(f"list table {table}") if table in self._tables() else ""
        return f"add table {table}\ndelete table {table}\n{listing}"

    def _snapshot(self) -> Callable[[], object]:
        script = self._restore_script(self.name)
        return partial(run, self._ctx.host, "nft", "--file", "-", stdin=script)

    def change(self, command: str, save: bool | str) -> None:
        change_unless_lockout(self._ctx, partial(self.run, command), self._snapshot)
        if save:
            self._save(save)

    def _save(self, destination: bool | str) -> None:
        """Save all tables but Sentinel's: leases must not return at boot, or go at a reload."""
        tables = (t for t in self._tables() if t.removeprefix("inet ") not in self._lease_tables)
        script = "\n".join(["#!/usr/sbin/nft -f\n", *map(self._restore_script, tables)])
        folder = "/etc/sysconfig" if self._ctx.grains["os_family"] == "RedHat" else "/etc"
        path = destination if isinstance(destination, str) else f"{folder}/nftables.conf"
        write_file(self._ctx.host, path, to_bytes(script), 0o600)
