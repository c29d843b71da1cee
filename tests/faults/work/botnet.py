"""Hundreds of sources at once, which are blocked in batches and released in bulk."""

import json
import time

from faults.history import LOST, UNDONE, Broken
from faults.work.blocks import BOTNET, blocked
from support.site import append, failed_login

_SOURCES_AT_ONCE, _MOST_SOURCES = 300, 9000


def _of_botnet(subjects):
    return {subject for subject in subjects if subject.startswith(BOTNET)}


class Botnet:
    def __init__(self, world):
        self._world = world
        self._sources = {minion.name: [] for minion in world.minions}
        #: When each subject's release was confirmed.
        self._released = {minion.name: {} for minion in world.minions}
        for minion in world.minions:
            append(self._log(minion), "start")
            beacon = {"botnet": {"beacon_module": "ssh_auth", "file": str(self._log(minion))}}
            minion.node.configure(beacons=minion.node.settings["beacons"] | beacon)
        world.site.rule(
            """
            name: botnet
            match: sentinel/beacon/*/botnet/failed
            max_age: 1d  # Longer than any step of a clock.
            do: {it: {local.firewall.block: [tgt: "{{ origin }}", arg: ["{{ data.source }}", 30d]]}}
            """,
            "botnet.yaml",
        )

    def _log(self, minion):
        return minion.node.folder / "botnet.log"

    def begin(self):
        for minion in self._world.minions:
            self._flood(minion)

    def _flood(self, minion):
        if (first := len(sources := self._sources[minion.name])) < _MOST_SOURCES:
            numbers = range(first, first + _SOURCES_AT_ONCE)
            sources += [f"{BOTNET}0.{number >> 8}.{number & 255}" for number in numbers]
            append(self._log(minion), *map(failed_login, sources[first:]))

    def step(self, rng):
        minion, roll = rng.choice(self._world.minions), rng.random()
        if roll < 0.006:
            self._flood(minion)
        elif roll < 0.012:
            words = ("--out=json", "lease", "release", "--local", "--rule", "botnet")
            with minion.using_files:
                done = minion.node.cli(*words, status=None)
            if not done.returncode:
                ended = (lease["subject"] for lease in json.loads(done.stdout) if "id" in lease)
                self._released[minion.name] |= dict.fromkeys(ended, time.time())

    def check(self, history):
        listed = self._world.site.ask("lease.list")
        for minion in self._world.minions:
            yield from self._check_minion(history, minion, listed)

    def _check_minion(self, history, minion, listed):
        name, refused = minion.name, set()
        events = history.tagged(f"sentinel/beacon/{name}/botnet/failed")
        if sorted(event["data"]["source"] for event in events) != sorted(self._sources[name]):
            yield Broken(LOST, f"{name} reported {len(events)} of its botnet's sources")
        for event in events:
            reply = yield from history.outcome(event, "botnet", "firewall.block", ["ok", "refused"])
            if reply and "released after" in reply["return"]:
                refused.add(event["data"]["source"])
        ends = (event["data"] for event in history.tagged("sentinel/lease/*/ended"))
        ended = {lease["subject"] for lease in ends if lease["minion"] == name}
        in_kernel = _of_botnet(blocked(minion))
        own = minion.node.json("lease", "list", "--local")
        views = {
            "the minion": _of_botnet(lease["subject"] for lease in own),
            "the master": _of_botnet(each["subject"] for each in listed if each["minion"] == name),
        }
        for whose, subjects in views.items():
            if differing := sorted(subjects ^ in_kernel):
                yield Broken(UNDONE, f"on {name}, {whose} and the kernel differ: {differing[:5]}")
        if missing := sorted(set(self._sources[name]) - ended - refused - in_kernel):
            yield Broken(LOST, f"{name} does not block {len(missing)} sources: {missing[:5]}")
        released, now = self._released[name], time.time()
        # A restore can take back a release that the master had not heard of.
        if kept := [
            subject
            for subject in sorted(in_kernel & released.keys())
            if not self._world.restored_between(name, released[subject] - 1, now)
        ]:
            yield Broken(UNDONE, f"{name} still blocks {len(kept)} released sources: {kept[:5]}")
