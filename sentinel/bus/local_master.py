"""Tells whether a master's address and port belong to a trusted user on this very host."""

import contextlib
import os
import socket
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address

from sentinel.core import sockets


def _is_own(address: IPv4Address | IPv6Address, port: int) -> bool:
    """The kernel picks an address as its own source only if this host has it. Nothing is sent."""
    if address.is_loopback:
        return True
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), port))
        return ip_address(probe.getsockname()[0]) == address
    return False


def _listeners(port: int) -> Iterator[tuple[IPv4Address | IPv6Address, int]]:
    """The address and owner of each socket that listens on the port."""
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            for row in sockets.rows(table):
                if row.state == sockets.TCP_LISTEN and sockets.port_of(row.local) == port:
                    address = sockets.address_of(row.local)
                    yield getattr(address, "ipv4_mapped", None) or address, int(row.uid)


def is_local_master(host: str, port: int) -> bool:
    """Any user can listen on a master's port, so the listener must be root's or this user's."""
    try:
        address = ip_address(host)
    except ValueError:
        return False
    if not _is_own(address, port):
        return False
    owners = {uid for bound, uid in _listeners(port) if bound == address or bound.is_unspecified}
    return bool(owners) and owners <= {0, os.geteuid()}
