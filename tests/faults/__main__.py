"""The long run: many trials, each with a new site and the next seed; or one site for minutes."""

import argparse
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from faults import launch
from faults.soak import Soak
from faults.trial import faults, trial
from faults.world import Layout
from support import site
from support.fork_server import ForkServer

FAULTS_PER_TRIAL = 50


def _run(layout, seed, run_faults, minutes=None, **options):
    folder = Path(tempfile.mkdtemp(prefix=f"faults-{layout.store}-{seed}-"))
    verdict = trial(folder, layout, seed, run_faults, **options)._replace(minutes=minutes)
    print(verdict, flush=True)
    return verdict


def _trials(layout, args):
    injected, events, failures = Counter(), 0, 0
    size = round(FAULTS_PER_TRIAL / args.pace)
    for seed, done in enumerate(range(0, args.faults, size), args.seed):
        verdict = _run(layout, seed, faults(min(size, args.faults - done)), pace=args.pace)
        injected, events = injected + verdict.faults, events + verdict.events
        failures += bool(verdict.broken)
        if not verdict.broken:
            shutil.rmtree(verdict.folder)
    by_kind = dict(injected.most_common())
    print(f"{layout.store}: {injected.total()} faults, {events} events: {by_kind}")
    return failures


def _soak(layout, args):
    soak = Soak(args.minutes * 60)
    layout = layout._replace(megabytes=512)
    verdict = _run(layout, args.seed, soak, args.minutes, timeout=300, pace=args.pace)
    print(dict(verdict.faults.most_common()))
    for line, _ in soak.report():
        print(line)
    if verdict.broken or not all(is_good for _, is_good in soak.report()):
        print(f"the logs and the measures of memory are in {verdict.folder}")
        return 1
    shutil.rmtree(verdict.folder)
    return 0


def _start_fork_servers():
    """They end with this process."""
    site.fork_servers.update({kind: ForkServer(kind) for kind in ("call", "state", "command")})
    for role in launch.PRELOADED:
        launch.fork_servers[role] = ForkServer(role, launch.__file__)


def main():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("--store", choices=("sqlite", "postgres"), help="by default, each in turn")
    parser.add_argument("--masters", type=int, choices=(1, 2), default=2, help="on PostgreSQL")
    parser.add_argument("--faults", type=int, default=1000, help="per store")
    parser.add_argument(
        "--pace",
        type=float,
        help="of the load: 1, or 0.25 with --minutes; a trial at 0.2 has five times the faults",
    )
    parser.add_argument("--minutes", type=float, help="keep one site this long, and watch memory")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--no-fork", action="store_true", help="start a new Python each time")
    args, failures = parser.parse_args(), 0
    args.pace = args.pace or (0.25 if args.minutes else 1)
    if not args.no_fork:
        _start_fork_servers()
    for store in [args.store] if args.store else ["sqlite", "postgres"]:
        layout = Layout(store, args.masters if store == "postgres" else 1)
        failures += (_soak if args.minutes else _trials)(layout, args)
    print(f"{failures} trial(s) failed")
    return bool(failures)


sys.exit(main())
