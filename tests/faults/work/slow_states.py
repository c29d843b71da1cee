"""State runs whose commands take so long that a minion is often killed during one."""

import itertools

from faults.history import LOST, TWICE, Broken
from faults.work.run_log import RunLog
from support.site import append, write

STEPS = ("a", "b", "c")


class SlowStates:
    def __init__(self, world):
        self._world, self._numbers = world, itertools.count()
        self._run_log = RunLog(world.root / "slow-states")
        commands = {s: self._run_log.command(f"{{{{ pillar.n | int }}}}-{s}") for s in STEPS}
        states = (f"{s}: {{cmd.run: [name: '{each}; sleep 0.7']}}" for s, each in commands.items())
        write(world.site.master.folder / "states/slow.sls", "\n".join(states))
        for minion in world.minions:
            append(self._log(minion), "start")
            tags = {"run": {"regex": r"run (?P<n>\d+)"}}
            beacon = {"beacon_module": "log", "file": str(self._log(minion)), "tags": tags}
            minion.node.configure(beacons=minion.node.settings["beacons"] | {"slow": beacon})
        world.site.rule(
            """
            name: slow
            match: sentinel/beacon/*/slow/run
            do:
              it:
                local.state.apply:
                  - tgt: "{{ origin }}"
                  - args: {mods: slow, pillar: {n: "{{ data.n }}"}}
            """,
            "slow.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "slow.log"

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.03:
            append(self._log(rng.choice(self._world.minions)), f"run {next(self._numbers)}")

    def check(self, history):
        runs, world = self._run_log.runs(), self._world
        restored = {each.host for each in world.restores}
        for event in history.tagged("sentinel/beacon/*/slow/run"):
            reply = yield from history.outcome(event, "slow", "state.apply", ("ok", "interrupted"))
            counts = [len(runs[f"{event['data']['n']}-{step}"]) for step in STEPS]
            what = f"state run {event['data']['n']} ran its commands {counts} times"
            if reply and reply["success"] and not all(counts):
                yield Broken(LOST, what)
            # If both sides were put back, no record of the first run may be left.
            if max(counts) > 1 and not {event["origin"], world.store_host.name} <= restored:
                yield Broken(TWICE, what)
