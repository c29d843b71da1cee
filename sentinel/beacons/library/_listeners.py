"""The sockets that listen in this network namespace, and the processes that hold them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from sentinel.beacons.library._processes import procfs
from sentinel.core import sockets

Protocol = Literal["tcp", "udp"]


class Listener(NamedTuple):
    protocol: Protocol
    address: str
    port: int
    uid: int
    inode: int


def _table(protocol: Protocol, file: str) -> Iterator[Listener]:
    for row in sockets.rows(file):
        if protocol == "tcp" and row.state != sockets.TCP_LISTEN:
            return  # Listeners come first, and a busy server has many thousand more rows.
        if row.state in (sockets.TCP_LISTEN, sockets.UDP_UNCONNECTED):
            address, port = str(sockets.address_of(row.local)), sockets.port_of(row.local)
            yield Listener(protocol, address, port, int(row.uid), int(row.inode))


def listeners(protocol: Protocol) -> list[Listener]:
    found = [*_table(protocol, protocol), *_table(protocol, f"{protocol}6")]
    if protocol == "tcp" or not found:
        return found
    # A UDP client looks like a server, but for the range that its port comes from.
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    return [listener for listener in found if not low <= listener.port <= high]


def holders(inodes: set[int]) -> dict[int, int]:
    """A pid for each socket. It reads every process's descriptors."""
    wanted, found = {f"socket:[{inode}]": inode for inode in inodes}, {}
    for pid in psutil.pids():
        if not wanted:
            break
        with contextlib.suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                if inode := wanted.pop(procfs.link(pid, f"fd/{name}") or "", None):
                    found[inode] = pid
    return found
