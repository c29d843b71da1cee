"""Sentinel's own chains in iptables' mangle table, for hosts without nft."""

import math
import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from sentinel.host import processes
from sentinel.host.containment.enforcers import find_program
from sentinel.model.errors import SentinelError
from sentinel.model.names import derive_id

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
    chains: dict[str, list[Rule]]
    #: The chain that each built-in one jumps to first.
    hooks: dict[str, str]


NOTHING = Plan({}, {})


def _run(name: str, *arguments: str, script: str = "") -> str:
    if not (program := find_program(name)):
        raise SentinelError(f"{name} is not installed", hint="install nftables, or iptables")
    process = processes.start([program, *arguments], env={"LC_ALL": "C"})
    done = processes.communicate(process, script.encode(), timeout=30, limit=256 << 20)
    if not done.retcode:
        return done.stdout
    if re.search("Permission denied|not permitted", done.stderr):
        raise SentinelError("this user may not change the firewall", hint="run as root")
    raise SentinelError(f"{name} failed: {done.stderr.strip()[:500]}")


def obstacle() -> SentinelError | None:
    """Why this process could not block an address, if it could not."""
    try:
        _run("iptables", "--wait", "5", "-t", "mangle", "-S", "PREROUTING")
    except SentinelError as error:
        return error
    return None


def _versions() -> list[int]:
    return [4, 6] if os.path.exists("/proc/net/if_inet6") else [4]


class _Listing:
    """The chains with a prefix, as the kernel has them. Rules are known by their comments."""

    def __init__(self, version: int, prefix: str) -> None:
        self.comments: dict[str, list[str]] = {}
        self.jumps: list[str] = []
        #: Only jumps that come before any rule that could let a packet by.
        self.hooks: dict[str, str] = {}
        bypassed = set()
        for line in _run(f"{_PROGRAMS[version]}-save", "-t", "mangle").split("\n"):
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


class Chains:
    def __init__(self, table: str, purpose: str) -> None:
        # A chain's name has 28 characters at most.
        own = "" if table == "sentinel" else derive_id(table)[:4]
        self.prefix = f"SENTINEL{own}-{purpose}-"

    def replace(self, plan_for: Callable[[int], Plan]) -> None:
        """In one step for each IP version, and see that it took."""
        for version in _versions():
            plan, old = plan_for(version), _Listing(version, self.prefix)
            lines = [f":{chain} - [0:0]" for chain in sorted({*old.comments, *plan.chains})]
            lines += [f"-D{jump[2:]}" for jump in old.jumps]
            lines += [rule.line(chain) for chain, rules in plan.chains.items() for rule in rules]
            lines += [f"-I {hook} 1 -j {chain}" for hook, chain in plan.hooks.items()]
            lines += [f"-X {chain}" for chain in old.comments if chain not in plan.chains]
            if lines:
                script = "\n".join(["*mangle", *lines, "COMMIT", ""])
                _run(f"{_PROGRAMS[version]}-restore", "--noflush", "--wait", script=script)
        if flaw := self.drift(plan_for):
            raise SentinelError(f"the firewall did not take the change: {flaw}")

    def drift(self, plan_for: Callable[[int], Plan]) -> str | None:
        for version in _versions():
            plan, listing = plan_for(version), _Listing(version, self.prefix)
            if listing.hooks != plan.hooks:
                return "the jumps to Sentinel's chains were changed"
            wanted = {chain: [*map(Rule.comment, rules)] for chain, rules in plan.chains.items()}
            if listing.comments != wanted:
                return "the chains' rules, or the protected addresses, have changed"
        return None
