"""How soon is response back when the owner among two masters is killed or paused?

    python benchmarks/failover.py [--blows 20] [--rate 20]

Two masters share a PostgreSQL server, with default settings. Each of two minions prefers another
master, and logs `rate` numbered lines a second. For each, the other minion runs a command,
so that an action needs both connections. The owner is killed and paused in turn, and comes back
before the next blow. `back_s` is the longest that any line waited for its action, for each blow.
Run it as root, with `sentinel` on the PATH. It exits 1 on a loss, a repeat, or a wait over 5 s.
"""

import argparse
import json
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sentinel.model.errors import SentinelError

from faults.work.run_log import RunLog
from support.machine import Machine
from support.postgres import Postgres
from support.site import Site, append, write
from support.waiting import until

MOST_SECONDS = 5.0
ADDRESSES = ["127.0.0.1", "127.0.0.2"]
RULE = """
name: {source}
match: sentinel/beacon/{source}/log/any
do: {{it: {{local.cmd.run: [tgt: {target}, arg: ["{command}"]]}}}}
"""


def _set_up(stack: ExitStack, root: Path, run_log: RunLog) -> dict[str, Site]:
    server = stack.enter_context(closing(Postgres())).start()
    first = Site(stack.enter_context(closing(Machine())), root)
    for source, target in (("web1", "web2"), ("web2", "web1")):
        rule = RULE.format(source=source, target=target, command=run_log.command("{{ data.raw }}"))
        first.rule(rule, f"{source}.yaml")
    first.start_master(master_id="a", store=server.url(server.create()))
    second = first.twin("b", interface=ADDRESSES[1]).start_master()
    for name, masters in (("web1", ADDRESSES), ("web2", ADDRESSES[::-1])):
        log = {"file": str(write(root / f"{name}.log", "")), "tags": {"any": {"regex": ".+"}}}
        first.minion(name, master=masters, beacons={"log": log}, reconnect_max=5)
    return {"a": first, "b": second}


def _write_lines(root: Path, rate: int, written: dict[str, float], done: threading.Event) -> None:
    while not done.wait(1 / rate):
        for minion in ("web1", "web2"):
            written[name := f"line{len(written)}"] = time.time()
            append(root / f"{minion}.log", name)


def _owner(sites: dict[str, Site]) -> str | None:
    """Once both masters are up, and agree."""
    try:
        views = [site.ask("status")[0]["masters"] for site in sites.values()]
    except SentinelError:
        return None
    if views[0] == views[1] and len(views[0]) == 2:
        return next((each["name"] for each in views[0] if each["owner"]), None)
    return None


def _strike(owner: Site, other: Site, blow: str) -> None:
    takeovers = other.master.log().count("taken over")
    owner.master.process.send_signal(signal.SIGKILL if blow == "kill" else signal.SIGSTOP)
    until(lambda: other.master.log().count("taken over") > takeovers)
    # Its return must be no part of the recovery.
    time.sleep(MOST_SECONDS + 1)
    if blow == "kill":
        owner.master.process.wait()
        owner.start_master()
    else:
        owner.master.process.send_signal(signal.SIGCONT)


def measure(blows: int, rate: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        root, done = Path(folder), threading.Event()
        written: dict[str, float] = {}
        sites = _set_up(stack, root, run_log := RunLog(root / "run_log"))
        (load := threading.Thread(target=_write_lines, args=(root, rate, written, done))).start()
        stack.callback(done.set)
        struck = []
        for number in range(blows):
            owner = until(lambda: _owner(sites), step=0.2)
            time.sleep(random.uniform(1, 2))
            struck.append((time.time(), blow := ("kill", "pause")[number // 2 % 2]))
            _strike(sites[owner], sites["b" if owner == "a" else "a"], blow)
        until(lambda: _owner(sites), step=0.2)
        done.set()
        load.join()
        sites["a"].await_returns("cmd.run", len(written), timeout=120)
        runs = run_log.runs()
        stored = Counter(e["data"]["raw"] for e in sites["a"].events("sentinel/beacon/*/log/any"))
    waits = {name: runs[name][0] - began for name, began in written.items() if runs[name]}
    back: dict[str, list[float]] = {"kill": [], "pause": []}
    for (start, blow), (end, _) in zip(struck, [*struck[1:], (time.time(), "")], strict=True):
        back[blow].append(max(w for n, w in waits.items() if start - 1 <= written[n] < end - 1))
    return {
        "lines": len(written),
        "lost": sum(not (runs[name] and stored[name]) for name in written),
        "twice": sum(len(runs[name]) > 1 or stored[name] > 1 for name in written),
        "usual_ms": round(statistics.median(waits.values()) * 1000, 1),
        "back_s": {blow: sorted(round(s, 2) for s in found) for blow, found in back.items()},
        "longest_s": round(max(waits.values()), 2),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--blows", type=int, default=20)
    parser.add_argument("--rate", type=int, default=20, help="lines a second on each minion")
    args = parser.parse_args()
    print(json.dumps(result := measure(args.blows, args.rate)))
    return int(bool(result["lost"] or result["twice"] or result["longest_s"] > MOST_SECONDS))


if __name__ == "__main__":
    sys.exit(main())
