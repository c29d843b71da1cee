"""Does a long list match as fast after a reload, and does refreshing it keep memory level?

    python benchmarks/list_reload.py [--networks 100000] [--events 500]

It exits 1 if matching is over 1.5 times slower after a reload, or if the last five of ten
refreshes add more than 2 MiB each.
"""

import argparse
import gc
import json
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sentinel.core.allocator import return_free_pages
from sentinel.core.config.loader import load_master
from sentinel.reactor.loader import RuleLoader

from support.rule_bench import RuleBench

RULE = (
    "{name: r, match: t, where: data.source is in_network(lists.feed), do: {it: caller.test.ping}}"
)
MOST_SLOWDOWN = 1.5
MOST_MIB_PER_REFRESH = 2
REFRESHES = 10


def feed(networks: int, version: int) -> str:
    lines = (f"{11 + (n >> 16)}.{n >> 8 & 255}.{n & 255}.0/24\n" for n in range(networks))
    return f"10.0.{version}.0/24\n{''.join(lines)}# end\n"


def microseconds_per_event(bench: RuleBench, events: int) -> float:
    assert bench.outcome(data={"source": "11.0.0.1"}) == "fired"
    judge = partial(bench.judge, data={"source": "203.0.113.9"})
    rounds = timeit.repeat(judge, timer=time.process_time, number=events, repeat=5)
    return min(rounds) / events * 1e6


def resident_mib() -> float:
    gc.collect()
    return_free_pages()
    return psutil.Process().memory_info().rss / (1 << 20)


def measure(folder: Path, networks: int, events: int) -> dict[str, float]:
    bench = RuleBench(folder, {"reactor.d/r.yaml": RULE, "lists/feed.txt": feed(networks, 0)})
    loader = RuleLoader(load_master(folder))
    before = microseconds_per_event(bench, events)
    for _ in range(2):
        bench.rules, bench.errors = loader.load()
    after, resident = microseconds_per_event(bench, events), []
    for version in range(1, REFRESHES + 1):
        (folder / "lists/feed.txt").write_text(feed(networks, version))
        bench.rules, bench.errors = loader.load()
        assert bench.outcome(data={"source": f"10.0.{version}.1"}) == "fired"
        resident.append(resident_mib())
    return {
        "microseconds_before_reload": round(before, 1),
        "microseconds_after_reload": round(after, 1),
        "slowdown": round(after / before, 2),
        "mib_after_first_refresh": round(resident[0], 1),
        "mib_after_last_refresh": round(resident[-1], 1),
        "mib_per_late_refresh": round((resident[-1] - resident[-6]) / 5, 1),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--networks", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=500)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = measure(Path(folder), args.networks, args.events)
    print(json.dumps(result))
    is_level = result["mib_per_late_refresh"] <= MOST_MIB_PER_REFRESH
    return 0 if is_level and result["slowdown"] <= MOST_SLOWDOWN else 1


if __name__ == "__main__":
    sys.exit(main())
