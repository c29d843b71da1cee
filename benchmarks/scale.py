"""What does one master do with a large fleet, and with more events than it can take?

    python benchmarks/scale.py [fleet | intake] [--minions 10000] [--postgres BIN_DIR]

`fleet` pings a tenth of the minions and then all, and kills the master while they have work.
`intake` floods a master that has 100 rules, while a real minion has addresses blocked.
Each runs floors.py first, and ends by counting every event and return in the store.
Run it as root, with `sentinel` on the PATH. It exits 1 if a target is missed or anything is lost.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from database import postgres
from probes import cpu_seconds, memory_mib, peak_mib
from swarm import ALERT_EVERY, APPLICATIONS, Habits, Swarm

from sentinel.control.eventlog import log
from sentinel.core.config.loader import load_master, load_minion
from sentinel.core.store.connection import scalar
from sentinel.core.store.location import open_master_store
from sentinel.minion.grains import packed_grains

from support.machine import Machine
from support.site import Site, append, failed_login, json_lines, write
from support.waiting import until

AT_MOST = {
    "ping_to_a_tenth": 12,
    "ping_to_floor": 5,
    "kib_per_minion": 100,
    "containment_to_usual": 10,
    "memory_late_to_early": 1.1,
    "lost_or_doubled": 0,
}
AT_LEAST = {"intake_to_floor": 0.15}
PINGS, BLOCKS, RULES = 5, 30, 100
_PATIENCE = 240
_WAVE = 500

BLOCKING = """
name: blocking
match: sentinel/beacon/quiet/ssh_auth/failed
do: {it: {local.firewall.block: [tgt: quiet, args: {address: "{{ data.address }}", duration: 10m}]}}
"""
COUNTING = """
name: counting
match: sentinel/beacon/*/ssh_auth/failed
count: {at_least: 5, within: 1m, by: [data.source]}
do: {it: caller.test.ping}
"""
ALERTING = """
name: app{0}
match: sentinel/beacon/*/log/app{0}
where: data.level == 'alert'
do: {{it: {{local.test.ping: [tgt: "{{{{ origin }}}}"]}}}}
"""
IDLE = """
name: site{0}
match: sentinel/beacon/*/integrity//srv/site{0}/*
do: {{it: caller.test.ping}}
"""

Figures = dict[str, float]


class Rig:
    """A master with its rules, and simulated minions."""

    def __init__(self, site: Site, stack: ExitStack, options: argparse.Namespace) -> None:
        self.site = site
        self.pinged: Counter[str] = Counter()
        rules = [BLOCKING, COUNTING, *map(ALERTING.format, range(APPLICATIONS))]
        site.rule("---".join(rules + [IDLE.format(n) for n in range(RULES - len(rules))]))
        store = {"store": stack.enter_context(postgres(at))} if (at := options.postgres) else {}
        stack.callback(site.master.kill)
        assert len(site.start_master(**store).ask("rule.list")) == RULES
        self.store = stack.enter_context(
            closing(open_master_store(load_master(site.master.folder)))
        )
        grains = packed_grains(load_minion(site.new_minion("sample").folder))
        habits = Habits(heartbeat=options.heartbeat, grains=grains, failures=options.failures)
        self.swarm = stack.enter_context(closing(Swarm(habits)))
        self._size_query = (
            "SELECT pg_database_size(current_database())"
            if store
            else "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )

    def cpu(self) -> float:
        return cpu_seconds(self.site.master.process.pid)

    def memory(self) -> float:
        return memory_mib(self.site.master.process.pid, "Rss")

    def stored_bytes(self) -> int:
        return scalar(self.store, self._size_query)

    def judged(self) -> int:
        """The reactor's position."""
        return scalar(self.store, "SELECT position FROM cursors WHERE name = 'reactor'")

    def grow(self, size: int) -> None:
        """In waves, since the master lets only so many keys wait."""
        keys = "SELECT COUNT(*) FROM keys WHERE minion LIKE 'sim%'"
        while self.swarm.size < size:
            self.swarm.grow(min(size, self.swarm.size + _WAVE))
            until(lambda: scalar(self.store, keys) == self.swarm.size, _PATIENCE, 0.1)
            self.site.cli("key", "-A", "-y")
        self.await_connections()

    def await_connections(self) -> None:
        until(lambda: self.swarm.counts()["connected"] == self.swarm.size, _PATIENCE, 0.2)

    def settle(self) -> None:
        def is_at_rest() -> bool:
            head = log.head(self.store)
            return (
                self.judged() == head
                and not self.store.query("SELECT 1 FROM outbox WHERE state = 'queued' LIMIT 1")
                and not self.swarm.counts()["backlog"]
                and log.head(self.store) == head
            )

        until(is_at_rest, _PATIENCE, 0.1)

    def ping_ms(self) -> float:
        """The whole command."""
        began = time.monotonic()
        printed = self.site.cli("exec", "--out=json", "-t", "60", "sim*", "test.ping").stdout
        seconds = time.monotonic() - began
        returns = {name: value for line in json_lines(printed) for name, value in line.items()}
        assert list(returns.values()) == [True] * self.swarm.size
        self.pinged.update(list(returns))
        self.settle()
        return seconds * 1000

    def lost_or_doubled(self) -> int:
        """Each alert must have made one job, which also shows that the reactor has seen it."""
        self.settle()
        counting = "SELECT origin, COUNT(*) FROM events WHERE tag LIKE ? GROUP BY origin"
        events = dict(self.store.query(counting, "sentinel/beacon/%"))
        returns = dict(self.store.query(counting, "sentinel/job/%/ret/%"))
        return self.swarm.counts()["forgotten"] + sum(
            abs(events.get(name, 0) - made)
            + abs(returns.get(name, 0) - ran)
            + abs(ran - self.pinged[name] - made // ALERT_EVERY)
            for name, (made, ran) in self.swarm.work().items()
        )


@contextmanager
def _rig(options: argparse.Namespace, sockets: int) -> Iterator[tuple[Rig, Figures]]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        machine = stack.enter_context(closing(Machine()))
        stack.enter_context(machine.inside())
        floors = [sys.executable, Path(__file__).with_name("floors.py"), str(sockets)]
        floor = json.loads(subprocess.check_output(floors))
        yield Rig(Site(machine, Path(folder)), stack, options), floor


def _restart(rig: Rig) -> Figures:
    """The master is killed with events and a job on their way, and more are made meanwhile."""
    rig.swarm.emit(1)
    rig.pinged.update(rig.site.json("exec", "--async", "--queue", "sim*", "test.ping")["minions"])
    rig.site.master.kill()
    rig.swarm.emit(2)
    until(lambda: not rig.swarm.counts()["connected"])
    began = time.monotonic()
    rig.site.start_master()
    rig.await_connections()
    figures = {"restart_all_back_s": time.monotonic() - began, "restart_cpu_s": rig.cpu()}
    rig.settle()
    return figures | {"restart_ping_ms": rig.ping_ms()}


def fleet(options: argparse.Namespace) -> Figures:
    size = options.minions
    with _rig(options, size) as (rig, floor):
        alone, empty = rig.memory(), rig.stored_bytes()
        rig.grow(size // 10)
        few = statistics.median(rig.ping_ms() for _ in range(PINGS))
        began = time.monotonic()
        rig.grow(size)
        figures = {"minions": size, "enrolment_s": time.monotonic() - began}
        rig.settle()
        cpu, stored, rest = rig.cpu(), rig.stored_bytes(), max(5, options.heartbeat)
        time.sleep(rest)
        resting = (rig.cpu() - cpu) / rest
        cpu, began = rig.cpu(), time.monotonic()
        many = statistics.median(rig.ping_ms() for _ in range(PINGS))
        busy = rig.cpu() - cpu - resting * (time.monotonic() - began)
        figures |= {
            "ping_a_tenth_ms": few,
            "ping_ms": many,
            "floor_echo_ms": floor["echo_all_ms"],
            "ping_to_a_tenth": many / few,
            "ping_to_floor": many / floor["echo_all_ms"],
            "cpu_us_per_ping": busy / PINGS / size * 1e6,
            "store_bytes_per_ping": (rig.stored_bytes() - stored) / PINGS / size,
            "store_bytes_per_minion": (stored - empty) / size,
            "cpu_percent_at_rest": resting * 100,
            "cpu_us_per_heartbeat": resting * options.heartbeat / size * 1e6,
            "master_alone_mib": alone,
            "kib_per_minion": (peak_mib(rig.site.master.process.pid) - alone) * 1024 / size,
            "longest_silence_s": rig.swarm.longest_silence(),
            "dropped": rig.swarm.counts()["dropped"],
        }
        figures |= _restart(rig)
        return figures | {"lost_or_doubled": rig.lost_or_doubled()}


def _containment_ms(rig: Rig, address: str) -> float:
    """From the log line until the address is blocked, by the minion's own record of the lease."""
    start, began = log.head(rig.store), time.time()
    append(rig.site.root / "auth.log", failed_login(address))
    lease = "SELECT time FROM events WHERE position > ? AND origin = 'quiet' AND tag LIKE ?"
    started = "sentinel/lease/%/started"
    return (until(lambda: scalar(rig.store, lease, start, started), 120, 0.15) - began) * 1000


def intake(options: argparse.Namespace) -> Figures:
    with _rig(options, 10) as (rig, floor):
        rig.site.minion(
            "quiet", beacons={"ssh_auth": {"file": str(write(rig.site.root / "auth.log", ""))}}
        )
        rig.grow(options.senders + options.idle)
        addresses = (f"198.18.{n // 256}.{n % 256}" for n in range(1, 1 << 16))
        usual = statistics.median(_containment_ms(rig, next(addresses)) for _ in range(BLOCKS))
        rig.swarm.flood(options.senders)
        time.sleep(options.seconds / 5)
        first, cpu, stored, began = rig.judged(), rig.cpu(), rig.stored_bytes(), time.monotonic()
        delays, memory = [], []
        while len(delays) < 2 or time.monotonic() - began < options.seconds:
            delays.append(_containment_ms(rig, next(addresses)))
            memory.append(rig.memory())
        last, seconds, cpu = rig.judged(), time.monotonic() - began, rig.cpu() - cpu
        stored, behind = rig.stored_bytes() - stored, log.lag(rig.store, "reactor")[0]
        rig.swarm.flood(0)
        between = "SELECT COUNT(*) FROM events WHERE position > ? AND position <= ? AND tag LIKE ?"
        events = scalar(rig.store, between, first, last, "sentinel/beacon/sim%")
        early, late = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])
        return {
            "senders": options.senders,
            "intake_per_s": events / seconds,
            "floor_per_s": floor["intake_per_s"],
            "intake_to_floor": events / seconds / floor["intake_per_s"],
            "cpu_us_per_event": cpu / events * 1e6,
            "store_bytes_per_event": stored / events,
            "events_behind": behind,
            "memory_mib": late,
            "memory_late_to_early": late / early,
            "containment_usual_ms": usual,
            "containment_ms": statistics.median(delays),
            "containment_worst_ms": max(delays),
            "containment_to_usual": statistics.median(delays) / usual,
            "longest_silence_s": rig.swarm.longest_silence(),
            "dropped": rig.swarm.counts()["dropped"],
            "lost_or_doubled": rig.lost_or_doubled(),
        }


def _missed(figures: Figures) -> list[str]:
    high = [name for name, most in AT_MOST.items() if figures.get(name, most) > most]
    return high + [name for name, least in AT_LEAST.items() if figures.get(name, least) < least]


def main() -> int:
    parts = {"fleet": fleet, "intake": intake}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    option = parser.add_argument
    option("part", nargs="?", choices=parts, help="by default, both")
    option("--minions", type=int, default=10_000, help="in the fleet")
    option("--senders", type=int, default=200, help="minions that flood")
    option("--idle", type=int, default=0, help="more that only beat meanwhile")
    option("--seconds", type=float, default=30, help="for which the flood is measured")
    option("--failures", type=float, default=Habits().failures, help="share of events counted")
    option("--heartbeat", type=float, default=Habits().heartbeat, help="in seconds")
    option("--postgres", type=Path, metavar="BIN_DIR", help="use it in place of SQLite")
    options, is_met = parser.parse_args(), True
    if options.minions < 10 or options.senders < 1 or not 0 <= options.failures <= 1:
        parser.error("it needs 10 minions, one sender, and a share from 0 to 1")
    for name in [options.part] if options.part else parts:
        figures = parts[name](options)
        shown = {key: round(value, 3 if value < 10 else 1) for key, value in figures.items()}
        print(json.dumps({"part": name, **shown, "missed": _missed(figures)}), flush=True)
        is_met &= not _missed(figures)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
