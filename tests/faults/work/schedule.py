"""Scheduled commands: one that is due twice a second, and one that is due only once."""

import time

from faults.history import LOST, TWICE, Broken
from faults.work.run_log import RunLog
from support.waiting import until

INTERVAL = 0.5


class Schedule:
    def __init__(self, world):
        self._world, self._run_log = world, RunLog(world.root / "schedule")
        self._last_step = time.time()
        for minion in world.minions:
            jobs = {"often": {"seconds": INTERVAL}, "once": {"days": 30}}
            for name, job in jobs.items():
                command = self._run_log.command(f"{minion.name}-{name}")
                job |= {"function": "cmd.run", "args": [command]}
            minion.node.configure(schedule=jobs)

    def begin(self):
        """A copy from before a job was first seen would rightly take it for a new one."""
        until(lambda: len(self._run_log.runs()) == 2 * len(self._world.minions))

    def step(self, rng):
        self._last_step = time.time()

    def check(self, history):
        for minion in self._world.minions:
            name, runs = minion.name, self._run_log.runs()
            if len(once := runs[f"{name}-once"]) > 1:
                yield Broken(TWICE, f"{name} ran its monthly job at {once}")
            times = runs[f"{name}-often"]
            # A run may be held up after it has started, so only every other one is sure of a gap.
            for first, third in zip(times, times[2:], strict=False):
                if third - first < INTERVAL / 2:
                    yield Broken(TWICE, f"{name} ran three times from {first} to {third}")
            yield from self._check_returns(history, name, times)

    def _check_returns(self, history, name, times):
        returns = [e["data"] for e in history.tagged(f"sentinel/minion/{name}/schedule/often/ret")]
        if len({data["jid"] for data in returns}) < len(returns):
            yield Broken(TWICE, f"{name} reported a scheduled run twice")
        if (succeeded := sum(data["success"] for data in returns)) > len(times):
            yield Broken(TWICE, f"{name} reported {succeeded} runs and made {len(times)}")
        owed = [t for t in times if t < self._last_step and not self._world.forgot(name, t)]
        if len(returns) < len(owed):
            yield Broken(LOST, f"{name} reported {len(returns)} of {len(owed)} scheduled runs")
        if times[-1] < self._last_step:
            yield Broken(LOST, f"{name}'s schedule has stood still since {times[-1]}")
