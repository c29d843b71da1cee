"""Attacks in a container's access log, whose blocks close one port and reach nginx's list."""

import json
import re
import time

from faults.history import UNDONE, Broken, in_order_once
from faults.work.blocks import WEB_CLIENTS, blocked
from support.requests import access_line
from support.site import append


def _of_web(subjects):
    return {subject for subject in subjects if subject.startswith(WEB_CLIENTS)}


class WebAttacks:
    #: In the short run it has a trial of its own, since nginx's list would hold the whole botnet.
    long_only = True

    def __init__(self, world):
        self._world = world
        self._written = {minion.name: 0 for minion in world.minions}
        for minion in world.minions:
            self._log(minion).touch()
            beacons = minion.node.settings["beacons"] | {"nginx": {"file": str(self._log(minion))}}
            enforcers = {"nginx": {"file": str(self._list(minion))}}
            minion.node.configure(beacons=beacons, enforcers=enforcers)
        world.site.rule(
            """
            name: web
            match: sentinel/beacon/*/nginx/request/secret
            max_age: 1d  # Longer than any step of a clock.
            do:
              it:
                local.firewall.block:
                  - tgt: "{{ origin }}"
                  - args: {address: "{{ data.source }}", duration: "{{ data.query }}", ports: 80}
            """,
            "web.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "container-json.log"

    def _list(self, minion):
        return minion.node.folder / "blocks.conf"

    def begin(self):
        """Nothing is needed before the faults."""

    def step(self, rng):
        if rng.random() > 0.2:
            return
        minion = rng.choice(self._world.minions)
        n = self._written[minion.name]
        self._written[minion.name] += 1
        address = f"{WEB_CLIENTS}0.{n >> 8}.{n & 255}"
        line = access_line(address, f"/{n}/.env?{'2s' if n % 2 else '30d'}", 404)
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        # A fault may come between the two parts of a line.
        for part in (f"{access_line(address, '/')}\n", line[:30], f"{line[30:]}\n"):
            append(self._log(minion), json.dumps({"log": part, "stream": "stdout", "time": stamp}))
            time.sleep(rng.choice([0, 0.05]))

    def check(self, history):
        for minion in self._world.minions:
            name, count = minion.name, self._written[minion.name]
            events = history.tagged(f"sentinel/beacon/{name}/nginx/request/secret")
            numbers = [int(event["data"]["path"].split("/")[1]) for event in events]
            yield from in_order_once(f"{name}'s requests", numbers, range(count))
            for event in events:
                yield from history.outcome(event, "web", "firewall.block", ["ok"])
            wanted = {f"{WEB_CLIENTS}0.{n >> 8}.{n & 255}" for n in range(0, count, 2)}
            listed = re.findall(r"(\S+) 1;", self._list(minion).read_text())
            for whose, subjects in (("the kernel", blocked(minion)), ("nginx", listed)):
                if differing := sorted(_of_web(subjects) ^ wanted):
                    yield Broken(UNDONE, f"on {name}, {whose} is wrong about {differing[:5]}")
