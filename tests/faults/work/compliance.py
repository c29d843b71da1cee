"""Drift that a rule corrects: each report is judged once, in the commit that stores it."""

from collections import Counter

from faults.history import LOST, TWICE, Broken
from support.site import append, write


class Compliance:
    def __init__(self, world):
        self._world = world
        write(
            world.site.master.folder / "states/baseline.sls",
            f"""
            banner:
              file.managed:
                - name: {world.root}/banner-{{{{ grains.id }}}}
                - contents: right
                - control: {{title: The banner is right}}
            """,
        )
        for minion in world.minions:
            append(self._log(minion), "start")
            beacon = {"beacon_module": "log", "file": str(self._log(minion))}
            beacon["tags"] = {"drift": {"regex": "drift"}}
            minion.node.configure(beacons=minion.node.settings["beacons"] | {"banner": beacon})
        world.site.rule(
            """
            name: banner
            match: sentinel/beacon/*/banner/drift
            do: {it: {local.compliance.enforce: [tgt: "{{ origin }}", args: {mods: baseline}]}}
            """,
            "banner.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "banner.log"

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.03:
            minion = rng.choice(self._world.minions)
            write(self._world.root / f"banner-{minion.name}", "wrong")
            append(self._log(minion), "drift")

    def check(self, history):
        logged = Counter(e["cause"] for e in history.tagged("sentinel/master/compliance/corrected"))
        for report in history.tagged("sentinel/minion/*/compliance/report"):
            owed = any(each["status"] == "corrected" for each in report["data"]["results"])
            if (count := logged[report["id"]]) != owed:
                yield Broken(TWICE if count else LOST, f"{report['id']} was logged {count} times")
