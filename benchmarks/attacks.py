"""A host under SSH attack, and the attackers' view of whether they are blocked."""

import contextlib
import re
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from probes import cpu_seconds

from support.machine import Machine
from support.site import Site, append, failed_login, write
from support.waiting import until

HOST = "203.0.113.1"
_PATIENCE = 60


def source(number: int) -> str:
    return f"11.{number >> 16}.{number >> 8 & 255}.{number & 255}"


def enforce_ssh_rule(site: Site) -> None:
    """The shipped rule, with blocks that outlast any benchmark."""
    shipped = (Path(__file__).parents[1] / "reactor.d/ssh.yaml").read_text()
    site.rule(shipped.replace("mode: observe", "mode: enforce").replace("n: 10m", "n: 4h"))


def is_busy(site: Site, seconds: float = 0.1) -> bool:
    """Whether the daemons use a fifth of a core, or more."""
    pids = [node.process.pid for node in (site.master, *site.minions.values())]
    before = sum(map(cpu_seconds, pids))
    time.sleep(seconds)
    return sum(map(cpu_seconds, pids)) - before >= seconds / 5


def await_idle(site: Site) -> None:
    """The returns, leases and tickets of a flood follow its blocks."""
    until(lambda: not is_busy(site, 0.5), timeout=600)


def _serve(listener: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            listener.accept()[0].close()


class Target:
    """A host whose only cable leads to attackers at any address in 11.0.0.0/8."""

    def __init__(self, host: Machine, outside: Machine, folder: Path) -> None:
        self.host, self.outside, self.folder = host, outside, folder
        self.log = write(folder / "auth.log", "start\n")
        self._fresh = 1 << 23

    def start_sentinel(self) -> Site:
        enforce_ssh_rule(site := Site(self.host, self.folder))
        site.start_master().minion(beacons={"ssh_auth": {"file": str(self.log)}})
        return site

    def lines(
        self, addresses: Iterable[str], ports: Iterable[int] = range(4001, 4006)
    ) -> list[str]:
        stamp = time.strftime("%b %e %H:%M:%S")
        return [
            f"{stamp} web1 sshd[{port}]: {failed_login(address, port)}"
            for address in addresses
            for port in ports
        ]

    def flood(self, numbers: range) -> float:
        """Log five failures from each source at once, and return the time just before."""
        lines = self.lines(map(source, numbers))
        began = time.monotonic()
        append(self.log, *lines)
        return began

    def gets_in(self, address: str, timeout: float = 0.3) -> bool:
        with self.outside.inside(), socket.socket() as probe:
            probe.settimeout(timeout)
            probe.bind((address, 0))
            return not probe.connect_ex((HOST, 22))

    def count_blocked(self) -> int:
        return len(set(re.findall(r"\b11\.\d+\.\d+\.\d+", self.host.ruleset())))

    def time_new_attacker(self, address: str = "") -> float:
        """Seconds from the fifth line to the start of the first connection that fails."""
        self._fresh += 1
        address = address or source(self._fresh)
        append(self.log, *self.lines([address], range(4001, 4005)))
        time.sleep(0.1)
        assert self.gets_in(address), f"{address} was blocked before its fifth failure"
        fifth = self.lines([address], [4005])
        began = time.monotonic()
        append(self.log, *fifth)
        while (waited := time.monotonic() - began) < _PATIENCE:
            if not self.gets_in(address):
                return waited
            time.sleep(max(0.0005, waited / 50))
        raise AssertionError(f"{address} was never blocked")


@contextlib.contextmanager
def attacked(folder: Path) -> Iterator[Target]:
    with closing(Machine()) as host, closing(Machine()) as outside:
        host.wire(outside, [f"{HOST}/24"], ["203.0.113.2/24"])
        host.sh("ip route add 11.0.0.0/8 via 203.0.113.2")
        outside.sh("ip route add local 11.0.0.0/8 dev lo")
        with host.listen(22) as listener:
            threading.Thread(target=_serve, args=(listener,), daemon=True).start()
            yield Target(host, outside, folder)
            listener.shutdown(socket.SHUT_RDWR)
