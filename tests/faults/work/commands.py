"""Lines in a rotating log. Each runs a command that must not run twice, and is counted."""

import itertools
import time

from faults.history import LOST, TWICE, Broken, in_order_once
from faults.work.run_log import RunLog
from support.site import append

EVERY = 3


class Commands:
    def __init__(self, world):
        self._world, self._run_log = world, RunLog(world.root / "commands")
        self._written = {minion.name: [] for minion in world.minions}
        self._rotations = itertools.count(1)
        for minion in world.minions:
            append(self._log(minion), "start")
            tags = {"line": {"regex": r"line (?P<n>\d+)"}}
            beacon = {"log": {"file": str(self._log(minion)), "tags": tags}}
            minion.node.configure(beacons=minion.node.settings["beacons"] | beacon)
        command = self._run_log.command("{{ origin }}-{{ data.n }}")
        world.site.rule(
            f"""
            name: run
            match: sentinel/beacon/*/log/line
            do: {{it: {{local.cmd.run: [{{tgt: "{{{{ origin }}}}"}}, {{arg: ["{command}"]}}]}}}}
            ---
            name: count
            match: sentinel/beacon/*/log/line
            count: {{at_least: {EVERY}, within: 30d}}
            mode: observe
            do: {{it: caller.test.ping}}
            """,
            "commands.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "app.log"

    def begin(self):
        pass

    def step(self, rng):
        minion = rng.choice(self._world.minions)
        log, written = self._log(minion), self._written[minion.name]
        count = 40 if rng.random() < 0.02 else 1
        lines = [f"line {n}" for n in range(len(written), len(written) + count)]
        written += [time.time()] * count
        append(log, *lines)
        if rng.random() < 0.01:
            log.rename(f"{log}-{next(self._rotations):04}")
            log.touch()

    def check(self, history):
        runs, counted = self._run_log.runs(), history.tagged("sentinel/rule/count/observed")
        for name, written in self._written.items():
            events = history.tagged(f"sentinel/beacon/{name}/log/line")
            numbers = [int(event["data"]["n"]) for event in events]
            yield from in_order_once(f"{name}'s lines", numbers, range(len(written)))
            for n, event in zip(numbers, events, strict=True):
                reply = yield from history.outcome(event, "run", "cmd.run", ("ok", "interrupted"))
                if reply and reply["success"] and not runs[f"{name}-{n}"]:
                    yield Broken(LOST, f"{name}'s command {n} succeeded without running")
                for first, second in itertools.pairwise(runs[f"{name}-{n}"]):
                    if not self._forgotten_by_both(name, written[n], first, second):
                        yield Broken(TWICE, f"{name} ran command {n} at {first} and {second}")
            # Every line is in exactly one full window, but for the last few.
            windows = [e["data"]["events"] for e in counted if e["data"]["origin"] == name]
            expected = [event["id"] for event in events[: len(events) // EVERY * EVERY]]
            seen = [id for window in windows for id in window]
            yield from in_order_once(f"{name}'s counted events", sorted(seen), sorted(expected))

    def _forgotten_by_both(self, name, written, first, second):
        """Then no record of the first run was left anywhere."""
        world = self._world
        return world.restored_between(name, first - 1, second) and world.restored_between(
            world.store_host.name, written, second
        )
