"""Lines that a rule on the minion acts on, while the rule is moved to and fro."""

import itertools
import time

from faults.history import LOST, TWICE, Broken, in_order_once
from faults.work.run_log import RunLog
from support.site import append


class MinionRules:
    def __init__(self, world):
        self._world, self._run_log = world, RunLog(world.root / "minion-rules")
        self._written = {minion.name: [] for minion in world.minions}
        self._places = itertools.cycle(("minion", "minion", "master"))
        for minion in world.minions:
            append(self._log(minion), "start")
            tags = {"line": {"regex": r"line (?P<n>\d+)"}}
            options = {"beacon_module": "log", "file": str(self._log(minion)), "tags": tags}
            minion.node.configure(beacons=minion.node.settings["beacons"] | {"near": options})
        self._move()

    def _log(self, minion):
        return minion.node.folder / "near.log"

    def _move(self):
        command = self._run_log.command("{{ origin }}-{{ data.n }}")
        draft = self._world.site.rule(
            f"""
            name: near
            match: sentinel/beacon/*/near/line
            runs_on: {next(self._places)}
            do:
              it: {{local.cmd.run: [{{tgt: "{{{{ origin }}}}"}}, {{arg: ["{command}"]}}]}}
              told: {{caller.test.echo: [{{arg: ["{{{{ data.n }}}}"]}}]}}
            """,
            ".near.yaml",
        )
        # In one step: a master that started on half a file would have no such rule.
        draft.rename(draft.with_name("near.yaml"))

    def begin(self):
        pass

    def step(self, rng):
        minion, roll = rng.choice(self._world.minions), rng.random()
        if roll < 0.2:
            written = self._written[minion.name]
            written.append(time.time())
            append(self._log(minion), f"line {len(written) - 1}")
        elif roll < 0.21:
            self._move()

    def check(self, history):
        runs = self._run_log.runs()
        for name, written in self._written.items():
            events = history.tagged(f"sentinel/beacon/{name}/near/line")
            numbers = [int(event["data"]["n"]) for event in events]
            yield from in_order_once(f"{name}'s near lines", numbers, range(len(written)))
            for n, event in zip(numbers, events, strict=True):
                yield from history.outcome(event, "near", "test.echo", ("ok",))
                reply = yield from history.outcome(event, "near", "cmd.run", ("ok", "interrupted"))
                if reply and reply["success"] and not runs[f"{name}-{n}"]:
                    yield Broken(LOST, f"{name}'s own command {n} succeeded without running")
                for first, second in itertools.pairwise(runs[f"{name}-{n}"]):
                    # A minion acts before it reports, so a restore can take the only record.
                    if not self._world.restored_between(name, first - 1, second):
                        yield Broken(TWICE, f"{name} ran own command {n} at {first} and {second}")
