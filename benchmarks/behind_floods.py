"""Behind each kind of flood, how much longer do a new SSH attacker's block and `pause` take?

    python benchmarks/behind_floods.py [FLOOD ...]

Run it as root, with `sentinel` on the PATH. Each flood gets a new master and minion. A sample
counts only if the flood outlasted it. It prints a line for each, and exits 1 on a ratio above 5.
"""

import argparse
import fcntl
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from attacks import Target, attacked, await_idle, enforce_ssh_rule, is_busy, source

from sentinel.core.config.loader import load_master
from sentinel.core.store.location import open_master_store

from support.site import Site, append, write
from support.waiting import until

MOST_DELAY = 5
_BLOCKS, _PAUSES, _ATTEMPTS = 9, 5, 30
_SOURCES = 20_000


class Flood:
    """The constructor adds settings. `start` floods, and `is_on` says whether that still lasts."""

    def __init__(self, target: Target, site: Site, stack: ExitStack) -> None:
        self.target, self.site, self.stack = target, site, stack
        self.log = write(target.folder / "flood.log", "start\n")
        self.beacons: dict[str, Any] = {"ssh_auth": {"file": str(target.log)}}
        self.rounds = 0
        self.configure()

    def configure(self) -> None:
        pass

    def prepare(self) -> None:
        """Runs once the master and the minion are up."""

    def start(self) -> None:
        raise NotImplementedError

    def is_on(self) -> bool:
        return is_busy(self.site)

    def new_sources(self) -> range:
        return range(self.rounds * _SOURCES, (self.rounds + 1) * _SOURCES)

    def fire(self, count: int) -> None:
        for first in range(0, count, 1000):
            numbers = range(first, min(first + 1000, count))
            self.site.ask("event.fire", events=[("flood", {"n": n}) for n in numbers])


class Botnet(Flood):
    """20,000 sources attack another minion, and the same rule blocks them."""

    def prepare(self) -> None:
        beacons = {"ssh_auth": {"file": str(self.log)}}
        self.site.minion("web2", beacons=beacons, firewall_table="sentinel_web2")

    def start(self) -> None:
        append(self.log, *self.target.lines(map(source, self.new_sources())))


class Release(Flood):
    """`lease release --all` ends 20,000 blocks on the same minion."""

    def start(self) -> None:
        self.target.flood(self.new_sources())
        await_idle(self.site)
        command = ("sentinel", "-c", self.site.master.folder, "lease", "release", "--all")
        self.target.host.start(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        until(lambda: self.target.gets_in(source(self.new_sources()[0]), timeout=0.02))


class Standing(Flood):
    """A backlog that stays once it has been made."""

    rule, count = "", 56_000

    def configure(self) -> None:
        self.site.rule(f"name: flood\nmatch: flood\n{self.rule}", "flood.yaml")

    def start(self) -> None:
        self.fire(self.count)
        await_idle(self.site)

    def is_on(self) -> bool:
        return bool(self.rounds)


class JobsOnMaster(Standing):
    """56,000 jobs are queued for a minion that is offline."""

    rule = "do: {it: {local.test.echo: [tgt: web2, arg: ['{{ data.n }}']]}}"

    def prepare(self) -> None:
        self.site.minion("web2").stop()


class JobsOnMinion(Standing):
    """56,000 jobs wait on the same minion, behind sixteen that hang."""

    def configure(self) -> None:
        gate = self.stack.enter_context(self.log.open())
        fcntl.flock(gate, fcntl.LOCK_EX)
        action = f"local.cmd.run: [tgt: web1, arg: [flock {self.log} true]]"
        self.rule = f"budget: {{actions: 100000, per: 1h}}\ndo: {{it: {{{action}}}}}"
        super().configure()


class Approvals(Standing):
    """8,696 actions wait for approval."""

    rule = "mode: approve\ndo: {it: {local.test.echo: [tgt: web1, arg: ['{{ data.n }}']]}}"
    count = 8696


class Events(Flood):
    """Another beacon of the same minion has 100,000 events at once."""

    def configure(self) -> None:
        self.beacons["log"] = {"file": str(self.log), "tags": {"started": {"regex": ".+"}}}

    def start(self) -> None:
        append(self.log, *(f"started /usr/bin/true with pid {n}" for n in range(100_000)))


class Backtracking(Flood):
    """A jail on the same minion reads lines that make both of its patterns backtrack."""

    def configure(self) -> None:
        paths = r'^<HOST> "GET [^"]*/[^"]*/[^"]*/[^"]*/[^"]*\.php" '
        failregex = [paths, r"^<HOST> (?:a|aa|a{3})+(?=b)"]
        jail = {"beacons": {"jail": {"logpath": str(self.log), "failregex": failregex}}}
        write(self.target.folder / "web1/beacons.d/jail.yaml", json.dumps(jail))

    def start(self) -> None:
        lines = [f'192.0.2.5 "GET {"/" * 8000}" a.php" 200', f"192.0.2.5 {'a' * 200}!"]
        append(self.log, *lines * 10_000)


class PillarTarget(Flood):
    """Another rule targets by pillar, and the master has 5,000 keys."""

    def configure(self) -> None:
        folder = self.site.master.folder
        write(folder / "pillar/top.sls", "base: {'*': [role]}")
        write(folder / "pillar/role.sls", "role: {{ 'web' if grains.id == 'web1' else 'other' }}")
        action = "local.test.ping: [tgt: 'role:web', tgt_type: pillar]"
        self.site.rule(f"name: flood\nmatch: flood\ndo: {{it: {{{action}}}}}", "flood.yaml")
        keys = [(os.urandom(32).hex(), f"absent{n}", "accepted") for n in range(5000)]
        with closing(open_master_store(load_master(folder))) as store, store.transaction() as tx:
            tx.insert_many("keys", "public, minion, state", keys)

    def start(self) -> None:
        append(self.site.master.folder / "pillar/role.sls", "", f"round{self.rounds}: 1")
        self.fire(1)


class SlowVault(Flood):
    """Three other minions ask for pillar, and Vault does not answer."""

    def configure(self) -> None:
        self.vault = self.stack.enter_context(self.target.host.listen(8200))
        self.vault.settimeout(30)
        backend = {"type": "vault", "url": "http://127.0.0.1:8200", "token": "t", "timeout": 200}
        self.site.master.configure(secrets={"vault": backend | {"allow": {"*": ["*"]}}})
        folder = self.site.master.folder
        write(folder / "pillar/top.sls", "base: {'db*': [secret]}")
        write(
            folder / "pillar/secret.sls",
            "key: {{ salt['secret.get']('vault:a/' ~ grains.id ~ '#k') }}",
        )

    def start(self) -> None:
        for name in ("db1", "db2", "db3"):
            self.site.minion(name)
        self.stack.enter_context(self.vault.accept()[0])

    def is_on(self) -> bool:
        return bool(self.rounds)


FLOODS = {
    "botnet": Botnet,
    "release": Release,
    "jobs_on_master": JobsOnMaster,
    "jobs_on_minion": JobsOnMinion,
    "approvals": Approvals,
    "events": Events,
    "backtracking": Backtracking,
    "pillar_target": PillarTarget,
    "slow_vault": SlowVault,
}


def _time_pause(site: Site) -> float:
    began = time.monotonic()
    site.cli("pause", status=None)  # It exits with 3 if a minion is offline.
    seconds = time.monotonic() - began
    site.ask("rules.resume")
    return seconds


def _behind(flood: Flood, sample: Callable[[], float], count: int) -> list[float]:
    samples: list[float] = []
    for _ in range(_ATTEMPTS):
        if not flood.is_on():
            flood.start()
            flood.rounds += 1
        seconds = sample()
        if flood.is_on():
            samples.append(seconds)
        if len(samples) == count:
            return samples
    raise AssertionError(f"the flood outlasted only {len(samples)} samples")


def measure(kind: type[Flood], folder: Path) -> dict[str, Any]:
    with attacked(folder) as target, ExitStack() as stack:
        enforce_ssh_rule(site := Site(target.host, folder))
        flood = kind(target, site, stack)
        site.start_master().minion(beacons=flood.beacons)
        flood.prepare()
        await_idle(site)
        time_pause = partial(_time_pause, site)
        pause = statistics.median(time_pause() for _ in range(_PAUSES))
        block = statistics.median(target.time_new_attacker() for _ in range(_BLOCKS))
        blocks = _behind(flood, target.time_new_attacker, _BLOCKS)
        # Only the first pause meets all of a backlog.
        (paused,) = _behind(flood, time_pause, 1)
    ratios = [statistics.median(blocks) / block, paused / pause]
    return {
        "block_ms": [round(1000 * each, 1) for each in (block, statistics.median(blocks))],
        "slowest_block_ms": round(1000 * max(blocks), 1),
        "pause_ms": [round(1000 * each) for each in (pause, paused)],
        "ratios": [round(ratio, 1) for ratio in ratios],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("floods", nargs="*", metavar="FLOOD", help=", ".join(FLOODS))
    worst = 0
    for name in parser.parse_args().floods or FLOODS:
        with tempfile.TemporaryDirectory() as folder:
            result = measure(FLOODS[name], Path(folder))
        print(json.dumps({"flood": name, **result}), flush=True)
        worst = max(worst, *result["ratios"])
    return int(worst > MOST_DELAY)


if __name__ == "__main__":
    sys.exit(main())
