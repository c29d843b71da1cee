"""One site under faults for a long time, to see whether a daemon's memory grows.

A restart would hide growth. So after a first part with every fault, the leader among the masters
and one minion are spared the faults that would end their processes, and are measured.
"""

import statistics
import time
from collections import Counter

import psutil

from sentinel.model.errors import SentinelError

from faults.kinds import KINDS
from faults.trial import inject
from support.waiting import until

#: Shares of the run: with every fault, and then for caches to fill before the first measure.
ALL_FAULTS, WARM_UP = 0.3, 0.2
MOST_GROWTH = 1.1
_FAULTS_PER_ROUND = 10


def _leader(world):
    def found():
        try:
            masters = world.site.ask("status")[0]["masters"]
        except SentinelError:
            return None
        names = [each["name"] for each in masters if each["owner"]] if masters else ["master"]
        return len(masters) in (0, len(world.masters)) and names

    return next(master for master in world.masters if [master.name] == until(found, 90))


def _sparing(spared):
    """A master also restarts when its database is put back, or is away from it alone for long."""

    def hosts(name, kind, world):
        if name == "restore":
            return [host for host in world.minions if host not in spared]
        if name in ("partition", "database_restart", "full_disk") and world.masters[1:]:
            return [host for host in kind.hosts(world) if host is not world.database]
        return [host for host in kind.hosts(world) if kind.keeps_process or host not in spared]

    return {
        name: kind._replace(hosts=lambda world, name=name, kind=kind: hosts(name, kind, world))
        for name, kind in KINDS.items()
    }


def _starts(daemon):
    return daemon.node.process.pid, daemon.node.log().count("starting afresh")


class Soak:
    def __init__(self, seconds):
        self._seconds = seconds
        #: By daemon, its median resident MiB in the first and the last quarter of the measuring.
        self.memory = {}

    def __call__(self, world, rng):
        began, injected = time.monotonic(), Counter()

        def share():
            return (time.monotonic() - began) / self._seconds

        while share() < ALL_FAULTS:
            injected += inject(world, rng, _FAULTS_PER_ROUND, KINDS)
        spared = {daemon: [] for daemon in (_leader(world), world.minions[0])}
        kinds, starts = _sparing(spared), list(map(_starts, spared))
        while share() < 1 or any(len(sizes) < 4 for sizes in spared.values()):
            injected += inject(world, rng, _FAULTS_PER_ROUND, kinds)
            for daemon, sizes in spared.items() if share() > ALL_FAULTS + WARM_UP else ():
                sizes.append(psutil.Process(daemon.node.process.pid).memory_info().rss / (1 << 20))
                with (world.root / "memory").open("a") as file:
                    print(f"{share():.2f} {daemon.name} {sizes[-1]:.1f}", file=file)
        for (daemon, sizes), start in zip(spared.items(), starts, strict=True):
            quarter = len(sizes) // 4
            medians = [statistics.median(part) for part in (sizes[:quarter], sizes[-quarter:])]
            self.memory[daemon.name] = medians if _starts(daemon) == start else None
        return injected

    def report(self):
        """Yields each line, and whether it is good."""
        for name, sizes in self.memory.items():
            if sizes:
                first, last = sizes
                yield f"{name}: {first:.1f} MiB, and then {last:.1f}", last <= first * MOST_GROWTH
            else:
                yield f"{name} was started again, so its memory shows nothing", False
