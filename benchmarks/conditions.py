"""Does the direct evaluator of simple conditions (core/render/shortcuts.py) beat Jinja alone?

    python benchmarks/conditions.py [--rules 100] [--events 5000]

Every rule matches the events' tag, and its condition is false. It exits 1 under twice the speed.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.rule_bench import rule_bench

LEAST_GAIN = 2
ROUNDS = 5


def cpu_seconds(bench, events: int) -> float:
    started = time.process_time()
    for _ in range(events):
        bench.judge("login", {"user": "root", "port": 22})
    return time.process_time() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rules", type=int, default=100)
    parser.add_argument("--events", type=int, default=5000)
    args = parser.parse_args()
    rules = "---\n".join(
        f"name: r{n}\nmatch: login\nwhere: data.port == 22 and data.user == 'user{n}'\n"
        "do: {it: caller.test.ping}\n"
        for n in range(args.rules)
    )
    with tempfile.TemporaryDirectory() as folder:
        direct = rule_bench(Path(folder), rules)
        with patch("sentinel.core.render.templates.shortcut", return_value=None):
            jinja = rule_bench(Path(folder), rules)
    rounds = [[cpu_seconds(each, args.events) for each in (direct, jinja)] for _ in range(ROUNDS)]
    with_it, without = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"direct: {args.events / with_it:,.0f} events/s; Jinja alone: {args.events / without:,.0f}"
    )
    print(f"ratio: {without / with_it:.1f}")
    return int(without / with_it < LEAST_GAIN)


if __name__ == "__main__":
    sys.exit(main())
