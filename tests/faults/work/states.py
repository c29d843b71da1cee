"""Lines that each apply a state, which needs a template, pillar and the Mine from the master."""

import itertools

from faults.history import LOST, Broken
from support.site import append, write

FILLER = "x" * 20_000


class States:
    def __init__(self, world):
        self._world, self._numbers = world, itertools.count()
        self._out = world.root / "managed"
        self._out.mkdir()
        folder = world.site.master.folder
        write(folder / "pillar/top.sls", "base: {'*': [it]}")
        write(folder / "pillar/it.sls", "owner: {{ grains.id }}")
        write(folder / "states/it.jinja", "{{ pillar.owner }} {{ pillar.n }} " + FILLER)
        write(
            folder / "states/it.sls",
            f"""
            {self._out}/{{{{ pillar.n }}}}:
              file.managed: [{{source: 'salt://it.jinja'}}, {{template: jinja}}]
              module.run: [{{mine.send: [test.ping]}}]
            """,
        )
        for minion in world.minions:
            append(self._log(minion), "start")
            tags = {"state": {"regex": r"state (?P<n>\w+)"}}
            beacon = {
                "states": {"beacon_module": "log", "file": str(self._log(minion)), "tags": tags}
            }
            minion.node.configure(beacons=minion.node.settings["beacons"] | beacon)
        world.site.rule(
            """
            name: state
            match: sentinel/beacon/*/states/state
            do:
              it:
                local.state.apply:
                  - tgt: "{{ origin }}"
                  - args: {mods: it, pillar: {n: "{{ data.n }}"}}
            """,
            "states.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "states.log"

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.1:
            append(self._log(rng.choice(self._world.minions)), f"state n{next(self._numbers)}")

    def check(self, history):
        for event in history.tagged("sentinel/beacon/*/states/state"):
            reply = yield from history.outcome(event, "state", "state.apply", ("ok", "interrupted"))
            path = self._out / event["data"]["n"]
            # A file is whole or absent, however its run ended.
            if (path.exists() or (reply and reply["success"])) and (
                not path.exists() or path.read_text() != f"{event['origin']} {path.name} {FILLER}"
            ):
                yield Broken(LOST, f"{event['origin']} left {path} missing or wrong")
