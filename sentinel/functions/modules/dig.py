"""Addresses by name, from the host's own resolver."""

import socket

from sentinel.plugin.context import Context
from sentinel.plugin.functions import function


def _addresses(host: str, family: socket.AddressFamily) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, family, socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


@function("reads", example="dig.A localhost")
def A(ctx: Context, host: str) -> list[str]:
    """Return a name's IPv4 addresses; none if it does not resolve."""
    return _addresses(host, socket.AF_INET)


@function("reads", example="dig.AAAA localhost")
def AAAA(ctx: Context, host: str) -> list[str]:
    """Return a name's IPv6 addresses; none if it does not resolve."""
    return _addresses(host, socket.AF_INET6)
