"""A wave over both minions, one at a time, whose change fails on the last and is rolled back."""

from faults.history import TWICE, UNDONE, Broken
from faults.work.run_log import RunLog
from support.site import append, write


class Waves:
    def __init__(self, world):
        self._world, self._run_log = world, RunLog(world.root / "waves")
        self._log, self._count = world.minions[0].node.folder / "waves.log", 0
        names = [each.node.name for each in world.minions]

        def note(word):
            return self._run_log.command(f"{{{{ inputs.n }}}}-{{{{ member }}}}-{word}")

        write(
            world.site.master.folder / "playbooks/wave.yaml",
            f"""
            inputs: {{n: text}}
            steps:
              roll:
                wave:
                  members: {names}
                  do:
                    change: {{command: "{note("do")}; test {{{{ member }}}} != {names[-1]}"}}
                  undo:
                    back: {{command: "{note("undo")}"}}
            """,
        )
        append(self._log, "start")
        tags = {"wave": {"regex": r"wave (?P<n>\w+)"}}
        beacon = {"beacon_module": "log", "file": str(self._log), "tags": tags}
        node = world.minions[0].node
        node.configure(beacons=node.settings["beacons"] | {"waves": beacon})
        world.site.rule(
            """
            name: wave
            match: sentinel/beacon/*/waves/wave
            do:
              it: {runner.playbook.run: [{name: wave, n: "{{ data.n }}"}]}
            """,
            "waves.yaml",
        )

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.01:
            self._count += 1
            append(self._log, f"wave n{self._count}")

    def check(self, history):
        runs, world = self._run_log.runs(), self._world
        for event in history.tagged("sentinel/beacon/*/waves/wave"):
            reply = yield from history.outcome(event, "wave", "playbook.run", ["failed"])
            for member in reply["return"]["steps"][0]["wave"]["members"] if reply else ():
                name, n = member["name"], event["data"]["n"]
                done, undone = runs[f"{n}-{name}-do"], runs[f"{n}-{name}-undo"]
                what = f"run {reply['jid']}: {member}, done {done}, undone {undone}"
                # With both sides put back to a copy, a record may be left nowhere.
                if {name, world.store_host.name} <= {each.host for each in world.restores}:
                    continue
                if len(done) > 1 or len(undone) > 1:
                    yield Broken(TWICE, what)
                if done and not undone and member["state"] != "stuck":
                    yield Broken(UNDONE, what)
