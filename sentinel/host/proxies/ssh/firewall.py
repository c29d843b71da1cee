"""Blocks on an SSH host. Each has its own nftables table, so one step makes or removes it."""

from collections.abc import Callable
from contextlib import closing, suppress

from sentinel.host.containment.nftables import BLOCK_CHAINS, FAMILIES, NEVER_DROPPED
from sentinel.host.interfaces import gateways
from sentinel.host.proxies.ssh.client import output_tail
from sentinel.host.proxies.ssh.grains import find_grains
from sentinel.host.proxies.ssh.host import SshHost
from sentinel.model.errors import Invalid, Refused, SentinelError
from sentinel.model.names import derive_id
from sentinel.model.network import parse_network
from sentinel.model.values import Data
from sentinel.plugin.containment import ReversibleAction


def _table(subject: str) -> str:
    return f"inet sentinel-ssh-{derive_id(subject)[:16]}"


def _removal(subject: str) -> str:
    return f"add table {_table(subject)}\ndelete table {_table(subject)}\n"


class Blocks(ReversibleAction):
    """The action behind `firewall.block` on an SSH host."""

    def __init__(
        self, connect: Callable[[], SshHost], check_network: Callable[[str], None]
    ) -> None:
        self._connect, self._check_network = connect, check_network

    def check_allowed(self, subject: str) -> None:
        self._check_network(subject)
        with closing(self._connect()) as host:
            grains = find_grains(host, "the host")
            needed = {
                "the address that SSH comes from": [host.about.peer],
                "the host's own address": [*grains["ipv4"], *grains["ipv6"]],
                "the host's name server": grains["dns"]["nameservers"],
                "the host's gateway": gateways(host.netlink),
            }
        network = parse_network(subject)
        for what, addresses in needed.items():
            for address in addresses:
                with suppress(Invalid):
                    if network.overlaps(parse_network(address.partition("%")[0], 128)):
                        raise Refused(f"{subject} is protected: it holds {what}, {address}")

    def _nft(self, script: str) -> str:
        with closing(self._connect()) as host:
            if not (nft := host.which("nft")):
                raise SentinelError("nft is not installed", hint="install the nftables package")
            done = host.run([nft, "-f", "-"], stdin=script, env={"LC_ALL": "C"}, timeout=30)
        if done.retcode and "No such file or directory" not in done.stderr:
            raise SentinelError(f"nft failed: {output_tail(done.stderr)}")
        return done.stdout

    def apply(self, subject: str, original: Data) -> None:
        family, lines = FAMILIES[parse_network(subject).version], [f"table {_table(subject)} {{"]
        for hook, priority, interface, side in BLOCK_CHAINS.values():
            lines += [f"chain {hook} {{", f"type filter hook {hook} priority {priority};"]
            lines += [f"{match} accept" for match in (f'{interface} "lo"', *NEVER_DROPPED.values())]
            lines += [f"{family} {side} {subject} drop", "}"]
        self._nft(_removal(subject) + "\n".join([*lines, "}", ""]))

    def find_drift(self, subject: str, original: Data) -> str | None:
        listing = self._nft(f"list table {_table(subject)}\n")
        is_whole = listing.count(" drop") == len(BLOCK_CHAINS) and "dormant" not in listing
        return None if is_whole else f"{subject} is no longer blocked"

    def undo(self, subject: str, original: Data) -> None:
        self._nft(_removal(subject))
