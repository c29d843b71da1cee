"""Network interfaces and gateways, asked of the kernel directly: psutil is slow to import."""

import socket
import struct
from collections.abc import Callable, Iterator
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface
from typing import NamedTuple

from sentinel.host import netlink

# From rtnetlink(7).
_LINK = struct.Struct("BxHiII")
_ADDRESS = struct.Struct("BBBBI")
_GET_LINKS, _GET_ADDRESSES = 18, 22
_LINK_HARDWARE, _LINK_NAME, _LINK_UP = 1, 3, 1
_ADDRESS_PEER, _ADDRESS_LOCAL = 1, 2
_ROUTE = struct.Struct("8BI")
_NEXT_HOP = struct.Struct("HBBi")
_GET_ROUTES, _ROUTE_GATEWAY, _ROUTE_MULTIPATH, _ROUTE_VIA = 26, 5, 9, 18


class Interface(NamedTuple):
    name: str
    up: bool
    hwaddr: str
    addresses: list[IPv4Interface | IPv6Interface]

    def ips(self, *versions: int) -> list[str]:
        return [str(address.ip) for address in self.addresses if address.version in versions]


def _ask_kernel(request: bytes) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(request)
        while True:
            yield kernel.recv(netlink.DATAGRAM_BYTES)


def _dump(
    ask: Callable[[bytes], Iterator[bytes]], request: int, body: struct.Struct
) -> Iterator[tuple[tuple[int, ...], dict[int, bytes]]]:
    datagrams = ask(netlink.pack_message(request, netlink.DUMP, bytes(body.size)))
    for reply in netlink.replies(datagrams, "the list of interfaces"):
        yield body.unpack_from(reply.body), netlink.attributes(reply.body[body.size :])


def _next_hops(attributes: dict[int, bytes]) -> Iterator[bytes]:
    # A gateway of the other address family comes after two bytes that name the family.
    yield from (attributes.get(_ROUTE_GATEWAY, b""), attributes.get(_ROUTE_VIA, b"")[2:])
    hops, start = attributes.get(_ROUTE_MULTIPATH, b""), 0
    while start < len(hops):
        length = _NEXT_HOP.unpack_from(hops, start)[0]
        yield from _next_hops(netlink.attributes(hops[start + _NEXT_HOP.size : start + length]))
        start += netlink.aligned(length)


def gateways(ask: Callable[[bytes], Iterator[bytes]] = _ask_kernel) -> list[str]:
    """Return the next hop of every route, in every routing table."""
    packed = {
        hop
        for (family, *_), attributes in _dump(ask, _GET_ROUTES, _ROUTE)
        if family in (socket.AF_INET, socket.AF_INET6)
        for hop in _next_hops(attributes)
    }
    return sorted(str(ip_address(hop)) for hop in packed if len(hop) in (4, 16))


def packed_addresses() -> Iterator[bytes]:
    """Yield every address of this host. It is much quicker than `interfaces`."""
    for (family, *_), attributes in _dump(_ask_kernel, _GET_ADDRESSES, _ADDRESS):
        if family in (socket.AF_INET, socket.AF_INET6):
            yield _local_address(attributes)


def _local_address(attributes: dict[int, bytes]) -> bytes:
    # The two differ only on a point-to-point link.
    return attributes.get(_ADDRESS_LOCAL) or attributes[_ADDRESS_PEER]


def interfaces(ask: Callable[[bytes], Iterator[bytes]] = _ask_kernel) -> list[Interface]:
    found = {
        index: Interface(
            attributes[_LINK_NAME].rstrip(b"\0").decode(errors="replace"),
            bool(flags & _LINK_UP),
            attributes.get(_LINK_HARDWARE, b"").hex(":"),
            [],
        )
        for (_, _, index, flags, _), attributes in _dump(ask, _GET_LINKS, _LINK)
    }
    for (family, prefix, _, _, index), attributes in _dump(ask, _GET_ADDRESSES, _ADDRESS):
        if family in (socket.AF_INET, socket.AF_INET6) and index in found:
            packed = _local_address(attributes)
            found[index].addresses.append(ip_interface(f"{ip_address(packed)}/{prefix}"))
    return list(found.values())
