"""The ports on which this host listens to the network, and the processes that have them."""

import contextlib
import os
from collections.abc import Iterable

from sentinel.core import sockets
from sentinel.model.network import parse_address

_TABLES = {"tcp": sockets.TCP_LISTEN, "udp": sockets.UDP_UNCONNECTED}


def exposed_sockets() -> dict[str, tuple[str, int]]:
    """By the text of a link to it, the protocol and port of each socket that is not on loopback."""
    return {
        f"socket:[{row.inode}]": (protocol, sockets.port_of(row.local))
        for protocol, state in _TABLES.items()
        for table in (protocol, f"{protocol}6")
        for row in sockets.rows(table)
        if row.state == state and not parse_address(str(sockets.address_of(row.local))).is_loopback
    }


def links_of(pid: int) -> set[str]:
    links = set()
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                links.add(os.readlink(f"/proc/{pid}/fd/{fd}"))
    return links


class SocketOwners:
    """Finding a socket's process means reading every process's descriptors, so it is cached."""

    def __init__(self) -> None:
        self._owners: dict[str, int | None] = {}

    def of(self, wanted: Iterable[str], pids: Iterable[int]) -> dict[str, int | None]:
        alive, self._owners = set(pids), {link: self._owners.get(link, 0) for link in wanted}
        unknown = {
            link for link, pid in self._owners.items() if pid is not None and pid not in alive
        }
        self._owners |= dict.fromkeys(unknown)
        # systemd comes last, since it also holds the sockets of the services that it starts.
        for pid in sorted(alive, key=lambda pid: (pid == 1, pid)):
            if not unknown:
                break
            self._owners |= dict.fromkeys(own := unknown & links_of(pid), pid)
            unknown -= own
        return self._owners
