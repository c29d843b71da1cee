"""Does the first page of a list or a search cost more when the log is large?

    python benchmarks/search.py [--events 1000000]

Run it as root, with `sentinel` on the PATH. It exits 1 if any ratio is over the target.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sentinel.control.eventlog import index, log
from sentinel.core.config.loader import load_master
from sentinel.core.store.location import open_master_store
from sentinel.model.events import Cause, master_event
from sentinel.model.units import format_time

from support.api import API, Caller, new_token
from support.machine import Machine
from support.site import Site

MOST_RATIO = 3
SMALL, ROUNDS = 10_000, 25
#: `rare` finds the oldest event alone, and `none` finds no event.
PAGES = {
    "events": "events",
    "tag": "events?tag=sentinel/beacon/*/ssh_auth/accepted",
    "tag, rare": "events?tag=myco/rare/*",
    "tag, none": "events?tag=*/nothing/*",
    "origin": "events?origin=web7",
    "origin, rare": "events?origin=db1",
    "address": "events?address=192.0.2.7",
    "address, rare": "events?address=203.0.113.9",
    "tag and origin": "events?tag=*/failed&origin=web7",
    "time": "events?until={middle}",
    "text, none": "events?text=nothing",
    **{
        name: name
        for name in ("incidents", "jobs", "audit", "runs", "leases", "status", "activity")
    },
}


def _fill(site: Site, count: int) -> str:
    """Returns when the middle event was received."""
    chance, middle = random.Random(1), 0.0
    with closing(open_master_store(load_master(site.master.folder))) as store:
        for start in range(0, count, 1000):
            with store.transaction() as tx:
                if not start:
                    log.append(
                        tx, master_event("myco/rare/a", {"address": "203.0.113.9"}, origin="db1")
                    )
                for _ in range(990):
                    origin, address = (
                        f"web{chance.randrange(100)}",
                        f"192.0.2.{chance.randrange(100)}",
                    )
                    outcome = "accepted" if chance.random() < 0.01 else "failed"
                    tag = f"sentinel/beacon/{origin}/ssh_auth/{outcome}"
                    log.append(
                        tx,
                        event := master_event(
                            tag, {"address": address, "line": "x" * 110}, origin=origin
                        ),
                    )
                    if chance.random() < 0.01:
                        data = {
                            "rule": "r",
                            "origin": origin,
                            "tag": tag,
                            "events": [event.id],
                            "actions": [],
                        }
                        log.append(
                            tx, master_event("sentinel/rule/r/fired", data, Cause(event.id, "r"))
                        )
            middle = time.time() if start <= count // 2 else middle
        while index.catch_up(store):
            pass
        with store.transaction() as tx:
            tx.execute("INSERT INTO cursors VALUES ('reactor', ?, 1)", log.head(tx))
    return format_time(middle)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    with ExitStack() as stack:
        sites = []
        for count in (SMALL, parser.parse_args().events):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            middle = _fill(site := Site(stack.enter_context(closing(Machine())), folder), count)
            sites.append((site.start_master(api=API), Caller(new_token(site)), middle))
        worst = 0.0
        for name, path in PAGES.items():
            times: tuple[list[float], list[float]] = ([], [])
            for _ in range(ROUNDS):
                for (site, caller, middle), taken in zip(sites, times, strict=True):
                    with site.machine.inside():
                        began = time.perf_counter()
                        caller.send("GET", path.format(middle=middle), 200)
                        taken.append(time.perf_counter() - began)
            small, large = (round(statistics.median(each) * 1000, 1) for each in times)
            print(
                json.dumps(
                    {
                        "page": name,
                        "small_ms": small,
                        "large_ms": large,
                        "ratio": round(large / small, 2),
                    }
                )
            )
            worst = max(worst, large / small)
    return 0 if worst <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
