"""An operator's own iptables rules, for the iptables states."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from sentinel.host.system import rule_options
from sentinel.host.system.lockout import change_unless_lockout
from sentinel.host.system.names import matching
from sentinel.host.system.programs import failure, run, write_file
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Kind, coerce
from sentinel.model.values import Data, to_bytes
from sentinel.plugin.context import Context
from sentinel.plugin.states import NotYet

Table = Literal["filter", "nat", "mangle", "raw", "security"]
Family = Literal["ipv4", "ipv6"]

_Flags = Annotated[str, matching("TCP flags", r"(?:! ?)?[A-Z,]+ [A-Z,]+", "write it like ALL SYN")]
#: Salt's files switch an option on with empty text.
_Switch = Annotated[bool, Kind("true or false", lambda value: value == "" or coerce(value, bool))]
_Set = Annotated[str, matching("set", r"(?:! ?)?\w[\w.-]* [a-z,]+", "write it like banned src")]
#: iptables takes matches in another order for another rule. This order finds what Salt added.
_MATCHES = {
    **dict.fromkeys(("source", "destination"), rule_options.Networks),
    **dict.fromkeys(
        ("in-interface", "out-interface", "i", "o", "if", "of"), rule_options.Interface
    ),
    "match-set": _Set,
    "connstate": rule_options.Words,
    **dict.fromkeys(("sport", "dport", "sports", "dports"), rule_options.Ports),
    "comment": rule_options.Label,
    **dict.fromkeys(("source-port", "destination-port"), rule_options.Ports),
    **dict.fromkeys(("ctstate", "icmp-type", "icmpv6-type"), rule_options.Words),
    **dict.fromkeys(("limit", "limit-burst", "uid-owner", "gid-owner"), rule_options.Words),
    "tcp-flags": _Flags,
    "syn": _Switch,
}
#: These belong to the target, and must come after it.
_TARGET_OPTIONS = {
    **dict.fromkeys(("reject-with", "log-level", "to-port", "to-ports"), rule_options.Words),
    **dict.fromkeys(("to-destination", "to-source"), rule_options.Endpoint),
    "log-prefix": rule_options.Label,
}
OPTIONS = {
    **dict.fromkeys(("protocol", "proto", "match"), rule_options.Words),
    **_MATCHES,
    **dict.fromkeys(("jump", "goto"), rule_options.Chain),
    **_TARGET_OPTIONS,
}
#: The module that an argument needs, whether or not `match` names it.
_MODULES = {
    "connstate": "state",
    "ctstate": "conntrack",
    "sports": "multiport",
    "dports": "multiport",
    "limit": "limit",
    "uid-owner": "owner",
    "gid-owner": "owner",
    "match-set": "set",
    "comment": "comment",
}
_SPELLINGS = {
    **dict.fromkeys(("i", "if"), "in-interface"),
    **dict.fromkeys(("o", "of"), "out-interface"),
    "connstate": "state",
    "proto": "protocol",
}


def _option(key: str, value: str | bool) -> list[str]:
    flag = f"--{_SPELLINGS.get(key, key)}"
    if isinstance(value, bool):
        return [flag] if value else ["!", flag]
    if OPTIONS[key] is rule_options.Label:
        return [flag, value]
    negated, rest = rule_options.negation(value)
    return ["!", flag, *rest.split()] if negated else [flag, *rest.split()]


def rule_words(options: Data) -> list[str]:
    if not options:
        raise Invalid("the rule is empty", hint="give at least jump")
    protocols = (key for key in ("protocol", "proto") if key in options)
    words = [word for key in protocols for word in _option(key, options[key])]
    modules = options["match"].split(",") if "match" in options else []
    words += [word for module in modules for word in ("--match", module)]
    for key in filter(options.__contains__, (*_MATCHES, "jump", "goto", *_TARGET_OPTIONS)):
        if key in _MODULES and _MODULES[key] not in modules:
            modules.append(_MODULES[key])
            words += ["--match", _MODULES[key]]
        words += _option(key, options[key])
    return words


class Iptables:
    """One table of one IP version."""

    def __init__(self, ctx: Context, table: str, family: str) -> None:
        self._ctx = ctx
        self._table = ("--table", table)
        self._version = family[-1]
        self._program = "iptables" if family == "ipv4" else "ip6tables"
        if not ctx.host.which(self._program):
            raise NotYet(f"{self._program} is not installed")

    def run(self, *arguments: str) -> str:
        return run(self._ctx.host, self._program, "--wait", *self._table, *arguments).stdout

    def policies(self) -> dict[str, str]:
        """Return each chain's policy. It is empty for a chain that is not built in."""
        return dict(re.findall(r"(?m)^-[PN] (\S+) ?(\S*)", self.run("--list-rules")))

    def rules(self, chain: str | None) -> list[str]:
        listing = self.run("--list-rules", *([chain] if chain else []))
        return [line for line in listing.split("\n") if line.startswith("-A ")]

    def has(self, chain: str, words: list[str]) -> bool:
        check = ("--wait", *self._table, "--check", chain, *words)
        done = run(self._ctx.host, self._program, *check, ok=(0, 1, 2))
        # A rule that jumps to a chain not made yet is not there; any other complaint is an error.
        if done.retcode == 2 and not re.search("does not exist|load target", done.stderr):
            raise failure(self._program, done)
        return done.retcode == 0

    def _snapshot(self) -> Callable[[], object]:
        rules = run(self._ctx.host, f"{self._program}-save", *self._table).stdout
        return partial(run, self._ctx.host, f"{self._program}-restore", "--wait", stdin=rules)

    def change(self, act: Callable[[], object], save: bool | str) -> None:
        change_unless_lockout(self._ctx, act, self._snapshot)
        if save:
            self._save(save)

    def _save(self, destination: bool | str) -> None:
        default_path = f"/etc/sysconfig/{self._program}"
        if self._ctx.grains["os_family"] == "Debian":
            default_path = f"/etc/iptables/rules.v{self._version}"
        rules = run(self._ctx.host, f"{self._program}-save").stdout
        # Leases must not come back at boot.
        rules = re.sub(r"(?m)^(:|-A |.* -j )SENTINEL\w*-(BLOCK|CUT)-.*\n", "", rules)
        path = destination if isinstance(destination, str) else default_path
        write_file(self._ctx.host, path, to_bytes(rules), 0o600)
