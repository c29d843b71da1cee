"""A file on the master and one on a minion are broken and fixed in turn."""

from faults.history import LOST, Broken
from support.site import write

NAME = "on-and-off.yaml"


class Health:
    def __init__(self, world):
        self._world = world
        self._files = [
            world.site.master.folder / "reactor.d" / NAME,
            world.minions[0].node.folder / "beacons.d" / NAME,
        ]
        for path in self._files:
            write(path, "broken: [")

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.01:
            write(rng.choice(self._files), rng.choice(["broken: [", "# mended"]))

    def check(self, history):
        for path in self._files:
            path.unlink(missing_ok=True)
        for each in self._world.site.ask("status")[0]["problems"]:
            if NAME in str(each["file"]):
                yield Broken(LOST, f"the end of the problem with {each['file']} was not heard")
        last, own = {}, set()
        for job in (event["data"] for event in history.tagged("sentinel/job/*/new")):
            if job["user"] == "health":
                (fields,) = job["arg"]
                last[fields["key"]] = job["fun"]
                if NAME in fields.get("title", ""):
                    own.add(fields["key"])
        for key in own:
            if last[key] != "ticket.close":
                yield Broken(LOST, f"the ticket {key} stays open after its problem has ended")
