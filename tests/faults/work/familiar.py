"""Logins, each followed by a failure that a rule would block. No such address may be blocked."""

from faults.history import LOCKED_OUT, LOST, Broken
from support.site import append


class Familiar:
    def __init__(self, world):
        self._world, self._addresses = world, []
        self._minion = world.minions[0]
        self._log = self._minion.node.folder / "door.log"
        append(self._log, "start")
        tags = {tag: {"regex": rf"{tag} (?P<address>\S+)"} for tag in ("accepted", "denied")}
        door = {"beacon_module": "log", "file": str(self._log), "tags": tags}
        self._minion.node.configure(beacons=self._minion.node.settings["beacons"] | {"door": door})
        world.site.rule(
            """
            name: door
            match: sentinel/beacon/*/door/denied
            approval: {expires: 30d}
            do: {it: {local.firewall.block: [tgt: "{{ origin }}", arg: ["{{ data.source }}"]]}}
            """,
            "familiar.yaml",
        )

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.02:
            self._addresses.append(address := f"2001:db8:f:{len(self._addresses) + 1:x}::1")
            append(self._log, f"accepted {address}", f"denied {address}")

    def check(self, history):
        for event in history.tagged("sentinel/lease/*/started"):
            if event["data"]["rule"] == "door":
                yield Broken(LOCKED_OUT, f"the familiar {event['data']['subject']} was blocked")
        listed = {each["subject"] for each in self._world.site.ask("exemption.list")}
        if forgotten := sorted(set(self._addresses) - listed):
            yield Broken(LOST, f"logins are forgotten: {forgotten[:5]}")
