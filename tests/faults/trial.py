"""One seeded run: load and faults, then a quiet period, then the checks."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from sentinel.model.errors import SentinelError

from faults.history import LOCKED_OUT, Broken, History
from faults.kinds import KINDS, hosts_with_stores
from faults.work import WORK
from faults.world import Layout, World

STEP_SECONDS = 0.05
#: A finding whose text keeps changing looks like progress, so there is an overall limit too.
_MOST_TIMEOUTS = 5


class Verdict(NamedTuple):
    seed: int
    layout: Layout
    broken: list[Broken]
    faults: Counter
    events: int
    folder: object
    pace: float
    #: Of a run that was limited by time, and not by its number of faults.
    minutes: float | None = None

    def __str__(self):
        total, (store, masters, _) = self.faults.total(), self.layout
        where = f"{store} with {masters} master(s)"
        lines = [f"seed {self.seed} on {where}: {total} faults, {self.events} events"]
        if self.broken:
            lines += [f"  {broken}" for broken in self.broken[:12]]
            lines.append(f"  {len(self.broken)} broken; the faults and logs are in {self.folder}")
            length = f"--minutes {self.minutes:g}" if self.minutes else f"--faults {total}"
            flags = f"--store {store} --masters {masters} --seed {self.seed} {length}"
            lines.append(f"  again: scripts/faults {flags} --pace {self.pace:g}")
        return "\n".join(lines)


def schedule(world, rng, count, kinds):
    """(time, number, name, host) for each start and end. Faults on different hosts overlap."""
    usable = {name: kind for name, kind in kinds.items() if kind.hosts(world)}
    steps, free, now = [], Counter(), 0.0
    # Between masters, some faults must outlast master_timeout.
    lengths = [0.05, 0.3, 1, 2.5, *[5] * (len(world.masters) - 1)]
    for number in range(count):
        (name,) = rng.choices(list(usable), [kind.weight for kind in usable.values()])
        host = rng.choice(usable[name].hosts(world))
        now = max(now + rng.uniform(0, 0.8), free[host])
        end = now + rng.choice(lengths) * rng.uniform(0.5, 1)
        free[host] = end + rng.uniform(0.1, 1.5)
        steps += [(now, number, name, host), (end, number, name, host)]
    return sorted(steps, key=lambda step: step[:2])


def inject(world, rng, count, kinds):
    under_way, injected, before = {}, Counter(), 0.0
    with (world.root / "faults").open("a", buffering=1) as file:
        for due, number, name, host in schedule(world, rng, count, kinds):
            time.sleep(due - before)
            before, starting = due, number not in under_way
            if starting:
                under_way[number] = KINDS[name].inject(world, host, rng)
                injected[name] += 1
            now = f"{time.strftime('%X')} {time.time():.3f}"
            print(now, "start" if starting else "end", name, host.name, file=file)
            next(under_way[number], None)
    return injected


def _load(work, seed, stop, pace):
    rng = random.Random(f"{seed} {type(work).__name__}")
    while not stop.wait(STEP_SECONDS / pace):
        work.step(rng)


def _check(world, works, timeout):
    """Repeat the checks until they find nothing, or no finding has cleared for `timeout` seconds.

    The number of findings does not show progress. It rises while a backlog arrives, since each of
    its events is a new finding until its job has returned.
    """
    events, before, deadline = [], set(), time.monotonic() + timeout
    latest = time.monotonic() + timeout * _MOST_TIMEOUTS
    while True:
        began = time.monotonic()
        try:
            events += world.site.events(since=events[-1]["id"] if events else None)
            history = History(events)
            broken = [finding for work in works for finding in work.check(history)]
            if before - set(broken):
                deadline = min(latest, time.monotonic() + timeout)
            before = set(broken)
        except SentinelError as error:
            events, broken = [], [Broken(LOCKED_OUT, f"the master says: {error}")]
        # The checks of a long run can take longer than the timeout, and judge the log as it was.
        if not broken or began > deadline:
            break
        # Reading a long log takes CPU time from the daemons that are being waited for.
        time.sleep(max(0.5, min(3, 2 * (time.monotonic() - began))))
    for daemon in world.daemons:
        if "Traceback" in daemon.node.log() or daemon.node.process.poll() is not None:
            broken.append(Broken("goes on", f"{daemon.name} ended, or logged a traceback"))
    return broken, len(events)


def trial(folder, layout, seed, run_faults, *, work=WORK, sabotage="none", timeout=90, pace=1):
    """Run one trial. The seed fixes the faults and the load, but not the daemons' timing.

    `run_faults` is given the world and a random generator, and returns a count of its faults.
    """
    with ExitStack() as stack:
        pool, stop = stack.enter_context(ThreadPoolExecutor(len(WORK))), threading.Event()
        stack.callback(stop.set)
        world = World(stack, folder, layout, sabotage)
        works = [kind(world) for kind in work]
        world.start()
        for each in works:
            each.begin()
        for host in hosts_with_stores(world):
            host.copy()
        loads = [pool.submit(_load, each, seed, stop, pace) for each in works]
        try:
            injected = run_faults(world, random.Random(seed))
        except BaseException as error:
            error.add_note(f"seed {seed} on {layout}; the faults and logs are in {folder}")
            raise
        stop.set()
        for load in loads:
            load.result(60)
        broken, events = _check(world, works, timeout)
    return Verdict(seed, layout, broken, injected, events, folder, pace)


def faults(count, *names):
    return partial(inject, count=count, kinds={name: KINDS[name] for name in names or KINDS})
