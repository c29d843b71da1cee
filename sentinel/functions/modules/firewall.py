"""Blocks in the host's firewall."""

from typing import Annotated, Any

from sentinel.model.errors import Invalid
from sentinel.model.kinds import Duration, Kind, Port, PrefixLength, coerce
from sentinel.model.leases import MAX_PORTS, MAX_REASON
from sentinel.model.network import IPV6_PREFIX, Network, format_network, parse_network
from sentinel.model.values import Data, printable
from sentinel.plugin.context import Context, LeaseTerms
from sentinel.plugin.functions import function


def _check_address(value: object) -> str:
    parse_network(value)
    return str(value)


def _parse_factor(value: object) -> float:
    factor: float = coerce(value, float)
    if not 1 <= factor <= 1000:
        raise Invalid(f"{factor:g} is not between 1 and 1000")
    return factor


def _parse_ports(value: object) -> tuple[int, ...]:
    words = value.split(",") if isinstance(value, str) else value
    ports = sorted(set(coerce(list(words) if isinstance(words, tuple) else words, list[Port])))
    if not 1 <= len(ports) <= MAX_PORTS:
        raise Invalid(f"give 1 to {MAX_PORTS} ports", hint="write them like 80,443")
    return tuple(ports)


def _blocked_network(arguments: Data) -> Network:
    return parse_network(arguments["address"], int(arguments.get("ipv6_prefix", IPV6_PREFIX)))


@function(
    "contains",
    idempotent=True,
    blocks_network=_blocked_network,
    proxies=("ssh", "device"),
    example="firewall.block 203.0.113.9 duration=10m",
)
def block(
    ctx: Context,
    address: Annotated[str, Kind("address or network", _check_address, "network")],
    duration: Duration = 600,
    *,
    ipv6_prefix: PrefixLength = IPV6_PREFIX,
    repeat_factor: Annotated[float, Kind("1 to 1000", _parse_factor)] = 1,
    max_duration: Duration = 7 * 86400,
    ports: Annotated[Any, Kind("ports", _parse_ports)] = (),
    reason: str | None = None,
) -> Data:
    """Drop all traffic from and to an address for a time, and return the lease.

    With `ports`, only TCP and UDP traffic with those ports of this host is dropped. `reason` is
    shown with the lease. Each block of the same address that expired in the last seven days
    multiplies the duration by `repeat_factor`, up to `max_duration`. A protected address is
    refused.
    """
    limits = {"repeat_factor": repeat_factor, "max_duration": max_duration, "ports": ports}
    subject, terms = subject_and_terms(address, ipv6_prefix, reason, duration=duration, **limits)
    return ctx.leases.hold("firewall", subject, terms, ctx.job).view(ctx.id)


def subject_and_terms(
    address: str, ipv6_prefix: int, reason: str | None, **terms: Any
) -> tuple[str, LeaseTerms]:
    """What `block` asks for. A minion uses it to run many of those jobs together."""
    subject = format_network(parse_network(address, ipv6_prefix))
    return subject, LeaseTerms(**terms, reason=printable(reason)[:MAX_REASON] if reason else None)
