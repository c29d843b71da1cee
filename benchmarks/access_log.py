"""What does it cost to watch a busy web server, beside CrowdSec?

    python benchmarks/access_log.py [--lines 1000000] [--packages DIR] [--alone]

Each product follows an nginx access log with its own shipped rules, and all lines are then written
at once. Sentinel is a master and a minion, and CrowdSec an agent with its local API. While Sentinel
reads a second such log, new SSH attackers are timed.

Run it as root on Debian, with `sentinel` on the PATH. It prints JSON, and exits 1 on a miss.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import debian_peers
from attacks import Target, attacked, await_idle, source
from peer_daemons import start_crowdsec_for_nginx
from probes import cpu_seconds, memory_mib

from support.requests import ATTACKS, PAGE, access_line
from support.site import Site, write
from support.waiting import until

_PROJECT = Path(__file__).parents[1]
_LINES_A_SECOND = 2000
_VISITORS_AT_ONCE, _LINES_PER_VISIT = 500, 25
#: One visit in so many is an attack.
_ATTACK_EVERY = 100
#: CrowdSec needs most of an hour. It is stopped after this long, and the lines it has read count.
_PATIENCE = 100
#: Its list of user agents takes most of its time, so it also runs without that scenario.
_CROWDSEC_RUNS = {"crowdsec": "", "crowdsec_lean": "crowdsecurity/http-bad-user-agent"}


def _visit(chance: random.Random, number: int) -> Iterator[dict[str, Any]]:
    if not number % _ATTACK_EVERY:
        attack = chance.choice([each for attacks in ATTACKS.values() for each in attacks])
        yield from (attack * 30)[: max(_LINES_PER_VISIT, len(attack))]
        return
    agent = (
        f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/1{chance.randrange(40)}.0 Safari/537.36"
    )
    for _ in range(_LINES_PER_VISIT):
        roll, item = chance.random(), int(chance.paretovariate(0.4)) % 100_000
        if roll < 0.55:
            target = f"/static/{item % 3000}.{chance.choice(['js', 'css', 'png', 'jpg'])}"
        elif roll < 0.85:
            target = f"/products/{item}"
        else:
            target = f"/search?q=item+{chance.randrange(10**6)}&page={chance.randrange(9)}"
        status = chance.choices([200, 304, 302, 404], [88, 8, 2, 2])[0]
        yield {"target": target, "status": status, "agent": agent, "referer": PAGE}


def write_log(path: Path, lines: int, first_visitor: int = 0) -> None:
    """Visits that overlap, at 2,000 requests a second up to now."""
    chance, start = random.Random(1), time.time() - lines / _LINES_A_SECOND
    numbers = iter(range(first_visitor + 1, 1 << 23))
    visits = [
        (n, _visit(chance, n)) for n, _ in zip(numbers, range(_VISITORS_AT_ONCE), strict=False)
    ]
    with path.open("w") as file:
        for line in range(lines):
            place = chance.randrange(len(visits))
            while not (request := next(visits[place][1], None)):
                visits[place] = (number := next(numbers)), _visit(chance, number)
            at = start + line / _LINES_A_SECOND
            print(access_line(source(visits[place][0]), at=at, **request), file=file)


def _append(log: Path, saved: Path) -> None:
    with saved.open("rb") as lines, log.open("ab") as file:
        shutil.copyfileobj(lines, file, 1 << 24)


def _cost(pids: list[int], start: Callable[[], None]) -> dict[str, Any]:
    """The CPU time until the processes are idle again, and each one's most memory meanwhile."""
    before, began, peaks = sum(map(cpu_seconds, pids)), time.monotonic(), [0.0] * len(pids)
    start()
    recent = [before]
    while (
        len(recent) < 7 or recent[-1] - recent[-7] > 0.3
    ) and time.monotonic() < began + _PATIENCE:
        time.sleep(0.5)
        recent.append(sum(map(cpu_seconds, pids)))
        peaks = list(map(max, peaks, map(memory_mib, pids)))
    return {"cpu_s": round(recent[-1] - before, 1), "mib": list(map(round, peaks))}


def _lines_read(site: Site) -> int:
    return int(site.run("web1", "beacons.status")["web1"]["return"]["nginx"]["lines_read"])


def sentinel(target: Target, saved: Path, lines: int) -> dict[str, Any]:
    site, log = Site(target.host, target.folder), write(target.folder / "access.log", "")
    shutil.copytree(_PROJECT / "reactor.d", site.master.folder / "reactor.d")
    site.cli("rule", "enforce", "web-*", "ssh-brute-force")
    beacons = {"ssh_auth": {"file": str(target.log)}, "nginx": {"file": str(log)}}
    minion = site.start_master().minion(beacons=beacons)
    await_idle(site)
    pids, minion_before = (
        [site.master.process.pid, minion.process.pid],
        cpu_seconds(minion.process.pid),
    )
    result: dict[str, Any] = _cost(pids, lambda: _append(log, saved))
    until(lambda: _lines_read(site) == lines)
    result["minion_cpu_s"] = round(cpu_seconds(pids[1]) - minion_before, 1)
    result |= {"lines": lines, "blocked": target.count_blocked()}
    result["events"] = len(site.events("*/nginx/*"))

    quiet = [target.time_new_attacker() for _ in range(21)]
    write_log(second := target.folder / "second.log", lines, first_visitor=1 << 20)
    _append(log, second)
    os.sync()  # A server writes over minutes, so commits would not wait for the disk like this.
    busy = [target.time_new_attacker() for _ in range(21)]
    assert _lines_read(site) < 2 * lines, "the log had been read before the attackers were timed"
    times = {"ssh_ms": quiet, "ssh_ms_meanwhile": busy}
    return result | {key: round(statistics.median(each) * 1000) for key, each in times.items()}


def _lines_before_offset(pid: int, log: Path) -> int:
    (link,) = (each for each in Path(f"/proc/{pid}/fd").iterdir() if each.resolve() == log)
    offset = int(Path(f"/proc/{pid}/fdinfo/{link.name}").read_text().split()[1])
    with log.open("rb") as file:
        return file.read(offset).count(b"\n")


def crowdsec(target: Target, saved: Path, root: Path, without: str = "") -> dict[str, Any]:
    log = write(target.folder / "access.log", "")
    process, count_blocked = start_crowdsec_for_nginx(root, target, log, without)
    result = _cost([process.pid], lambda: _append(log, saved))
    return result | {"lines": _lines_before_offset(process.pid, log), "blocked": count_blocked()}


def _ratios(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, float]:
    speed = (ours["lines"] / ours["cpu_s"]) / (theirs["lines"] / theirs["cpu_s"])
    minion, both = (each / theirs["mib"][0] for each in (ours["mib"][1], sum(ours["mib"])))
    return {"speed": round(speed, 1), "minion_memory": round(minion, 2), "memory": round(both, 2)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--packages", type=Path, help="where to keep CrowdSec's package")
    parser.add_argument("--alone", action="store_true", help="leave CrowdSec out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        write_log(saved := (folder := Path(temporary)) / "saved.log", args.lines)
        with attacked(folder / "sentinel") as target:
            result: dict[str, Any] = {"sentinel": (ours := sentinel(target, saved, args.lines))}
        ratios = []
        for name, without in () if args.alone else _CROWDSEC_RUNS.items():
            root = debian_peers.unpack(args.packages or folder / "packages", *debian_peers.CROWDSEC)
            with attacked(folder / name) as target:
                theirs = crowdsec(target, saved, root, without)
            ratios.append(_ratios(ours, theirs))
            result[name] = theirs | {"ratios": ratios[-1]}
    print(json.dumps(result))
    return int(any(each["speed"] < 10 or each["memory"] > 0.5 for each in ratios))


if __name__ == "__main__":
    sys.exit(main())
