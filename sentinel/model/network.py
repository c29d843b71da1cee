"""Addresses and networks, each in one spelling."""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from sentinel.model.errors import Invalid, brief

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

IPV6_PREFIX = 64


def parse_address(text: str) -> Address:
    """Parse an address, or raise ValueError. A zone is dropped; `::ffff:a.b.c.d` becomes IPv4."""
    address = ipaddress.ip_address(text.partition("%")[0] if ":" in text else text)
    return (
        (address.ipv4_mapped or address) if isinstance(address, ipaddress.IPv6Address) else address
    )


def parse_network(value: object, ipv6_prefix: int = 128) -> Network:
    """An address, or a range with a length or a netmask.

    An IPv6 address with no length is widened to `ipv6_prefix`.
    """
    text, slash, length = str(value).strip().partition("/")
    text, prefix = (text.partition("%")[0], ipv6_prefix) if ":" in text else (text, 128)
    try:
        return _network(text, length if slash else None, prefix)
    except ValueError:
        hint = "write it like 203.0.113.9, 203.0.113.0/24 or 2001:db8::/64"
        raise Invalid(f"{brief(value)} is not an IP address or network", hint=hint) from None


# Cached, since the checks of one action parse its address several times.
@lru_cache(maxsize=1024)
def _network(text: str, length: str | None, ipv6_prefix: int) -> Network:
    address = parse_address(text)
    if length is None:
        bits = 32 if address.version == 4 else ipv6_prefix
    elif "." in length and address.version == 4:
        bits = ipaddress.IPv4Network(f"0.0.0.0/{length}").prefixlen
    else:
        bits = int(length) - (96 if address.version == 4 and ":" in text else 0)
    kind = ipaddress.IPv4Network if address.version == 4 else ipaddress.IPv6Network
    return kind((int(address), bits), strict=False)


def format_network(network: Network) -> str:
    single = network.prefixlen == network.max_prefixlen
    return str(network.network_address if single else network)


def address_key(address: Address) -> str:
    """Text that sorts as addresses do, so that SQL can find those in a network."""
    return f"{address.version}{address.packed.hex()}"


def key_range(network: Network) -> tuple[str, str]:
    first = address_key(network.network_address)
    is_single = network.prefixlen == network.max_prefixlen
    return first, first if is_single else address_key(network.broadcast_address)


def by_version(networks: Iterable[Network]) -> dict[int, list[str]]:
    """Merge the networks, and group them by IP version. A version with none is left out."""
    grouped: dict[int, list[Any]] = {}
    for network in networks:
        grouped.setdefault(network.version, []).append(network)
    return {
        version: [
            format_network(network) for network in ipaddress.collapse_addresses(grouped[version])
        ]
        for version in sorted(grouped)
    }


def source_of(address: Address, ipv6_prefix: int) -> str:
    """The address to count and block. For IPv6 it is the prefix, since one client holds it all."""
    if address.version == 4:
        return str(address)
    return format_network(ipaddress.ip_network((address, ipv6_prefix), strict=False))


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(str(host)).is_loopback
    except ValueError:
        return False
