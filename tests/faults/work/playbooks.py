"""Lines that each start a playbook, whose last step fails so that the others are undone."""

import itertools

from faults.history import LOST, TWICE, UNDONE, Broken
from faults.work.run_log import RunLog
from support.site import append, write

ORDER = ("a", "b", "undo-b", "undo-a")


class Playbooks:
    def __init__(self, world):
        self._world, self._numbers = world, itertools.count()
        self._run_log = RunLog(world.root / "playbooks")

        def call(word):
            command = self._run_log.command(f"{{{{ inputs.n }}}}-{word}")
            return f'local.cmd.run: [tgt: "{{{{ inputs.minion }}}}", arg: ["{command}"]]'

        write(
            world.site.master.folder / "playbooks/it.yaml",
            f"""
            inputs: {{minion: minion, n: text}}
            steps:
              a: {{{call("a")}, undo: {{{call("undo-a")}}}}}
              b: {{{call("b")}, undo: {{{call("undo-b")}}}}}
              fail: {{local.test.exception: [tgt: "{{{{ inputs.minion }}}}"]}}
            """,
        )
        for minion in world.minions:
            append(self._log(minion), "start")
            tags = {"run": {"regex": r"run (?P<n>\w+)"}}
            beacon = {"beacon_module": "log", "file": str(self._log(minion)), "tags": tags}
            minion.node.configure(beacons=minion.node.settings["beacons"] | {"runs": beacon})
        world.site.rule(
            """
            name: playbook
            match: sentinel/beacon/*/runs/run
            do:
              it: {runner.playbook.run: [{name: it, minion: "{{ origin }}", n: "{{ data.n }}"}]}
            """,
            "playbooks.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "runs.log"

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.07:
            append(self._log(rng.choice(self._world.minions)), f"run n{next(self._numbers)}")

    def check(self, history):
        runs, world = self._run_log.runs(), self._world
        for event in history.tagged("sentinel/beacon/*/runs/run"):
            reply = yield from history.outcome(event, "playbook", "playbook.run", ["failed"])
            if not reply:
                continue
            times = {word: runs[f"{event['data']['n']}-{word}"] for word in ORDER}
            what = f"run {reply['jid']} with {times}"
            # If both sides were put back to before a step, no record of it is left anywhere.
            instants = [instant for word in ORDER for instant in times[word]]
            if any(world.forgot(event["origin"], t) and world.master_forgot(t) for t in instants):
                continue
            for step in reply["return"]["steps"][:2]:
                name, undo = step["name"], step["undo"]
                if step["state"] == "ok" and not times[name]:
                    yield Broken(LOST, f"{what}: {name} succeeded without running")
                # An undo that a crash cut off is reported, not repeated.
                was_cut_off = "interrupted" in undo.get("minions", {}).values()
                if times[name] and not (times[f"undo-{name}"] or was_cut_off):
                    yield Broken(UNDONE, f"{what}: {name} was not undone")
            # Each may also have forgotten a different half: the asking, and the running.
            if {event["origin"], world.store_host.name} <= {each.host for each in world.restores}:
                continue
            if instants != sorted(instants) or any(len(each) > 1 for each in times.values()):
                yield Broken(TWICE, f"{what}: a step ran twice, or out of order")
