"""Facts about this machine: grains, addresses and clocks."""

import contextlib
import socket
import time
from functools import cache
from pathlib import Path

from sentinel.model.network import Address, format_network, parse_address, parse_network
from sentinel.model.values import Data


def resolvers() -> list[Address]:
    """Return the name servers in use, including those behind systemd's local stub."""
    found = []
    for path in ("/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"):
        try:
            lines = Path(path).read_text(errors="replace").splitlines()
        except OSError:
            continue
        for words in map(str.split, lines):
            if words[:1] == ["nameserver"]:
                with contextlib.suppress(IndexError, ValueError):
                    found.append(parse_address(words[1]))
    return found


def addresses_of(name: str) -> list[str] | None:
    """Look up a host name's addresses, spelt as protected addresses are. None if that fails."""
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        return None
    return [format_network(parse_network(entry[4][0])) for entry in found]


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def boot_clock() -> float:
    """Return the seconds since boot. This clock counts through suspend, and nobody can set it."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def grains(name: str) -> Data:
    from sentinel.host.grains import collect

    return collect(name)
