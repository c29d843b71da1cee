"""Blocks in the host's firewall."""

from typing import Annotated

from sentinel.model.kinds import Duration, Kind, PrefixLength
from sentinel.model.network import IPV6_PREFIX, format_network, parse_network
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, state

DEFAULT_SAFETY = Safety(proxies=("ssh",))


@state(example="firewall.blocked 203.0.113.9 duration=1d")
def blocked(
    ctx: Context,
    name: Annotated[str, Kind("address or network", use="network")],
    duration: Duration = 600,
    ipv6_prefix: PrefixLength = IPV6_PREFIX,
) -> Changes:
    """Block an address, unless a lease is in force. After it ends, a run starts another."""
    subject = format_network(parse_network(name, ipv6_prefix))

    def block() -> Data:
        return {subject: ctx.call("firewall.block", subject, duration, ipv6_prefix=ipv6_prefix)}

    leases = ctx.leases.in_force([subject])
    if not any(lease.kind == "firewall" and not lease.ports for lease in leases):
        yield Change(f"block {subject}", {subject: "blocked"}, block)
