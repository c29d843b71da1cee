"""A beacon that floods, so that the others overtake it and the master stores it in slices."""

from faults.history import in_order_once
from support.site import append

#: More than one batch.
BURST = 700
#: One line in this many starts a job.
JOB_EVERY = 350


class Floods:
    def __init__(self, world):
        self._world = world
        self._written = {minion.name: 0 for minion in world.minions}
        for minion in world.minions:
            append(self._log(minion), "start")
            tags = {"line": {"regex": r"line (?P<n>\d+)"}}
            options = {"beacon_module": "log", "file": str(self._log(minion)), "tags": tags}
            minion.node.configure(beacons=minion.node.settings["beacons"] | {"flood": options})
        world.site.rule(
            f"""
            name: flood
            match: sentinel/beacon/*/flood/line
            where: data.n | int % {JOB_EVERY} == 0
            do: {{it: {{caller.test.echo: [{{arg: ["{{{{ data.n }}}}"]}}]}}}}
            """,
            "floods.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "flood.log"

    def _burst(self, minion):
        first = self._written[minion.name]
        self._written[minion.name] += BURST
        append(self._log(minion), *(f"line {n}" for n in range(first, first + BURST)))

    def begin(self):
        for minion in self._world.minions:
            self._burst(minion)

    def step(self, rng):
        if rng.random() < 0.01:
            self._burst(rng.choice(self._world.minions))

    def check(self, history):
        for name, written in self._written.items():
            events = history.tagged(f"sentinel/beacon/{name}/flood/line")
            numbers = [int(event["data"]["n"]) for event in events]
            yield from in_order_once(f"{name}'s flood", numbers, range(written))
            for n, event in zip(numbers, events, strict=True):
                if n % JOB_EVERY == 0:
                    yield from history.outcome(event, "flood", "test.echo", ("ok",))
