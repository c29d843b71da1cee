"""What blocks and isolation share on a host that uses nftables."""

from collections.abc import Sequence

from sentinel.host import processes
from sentinel.host.containment.enforcer import find_program
from sentinel.model.errors import SentinelError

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
ABOUT_TO_END = 1.0


def nft(*arguments: str, script: str = "") -> str:
    if not (program := find_program("nft")):
        raise SentinelError("nft is not installed", hint="install the nftables package")
    process = processes.start([program, *arguments], env={"LC_ALL": "C"})
    done = processes.communicate(process, script.encode(), timeout=30)
    if not done.retcode:
        return done.stdout
    if "Operation not permitted" in done.stderr:
        raise SentinelError("this user may not change the firewall", hint="run as root")
    raise SentinelError(f"nft failed: {done.stderr.strip()[:500]}")


def master_port_matches(ports: Sequence[int], *, inbound: bool) -> list[str]:
    """Match minions' connections to a master on this host, but no outgoing connection."""
    side = "dport" if inbound else "flags & (syn | ack) != syn tcp sport"
    return [f"tcp {side} {port}" for port in ports]
