"""Lines logged in a region. For each, a central rule runs a command there, and so does a rule
that the region has taken."""

import itertools
import time

from faults.history import LOCKED_OUT, LOST, TWICE, Broken, History, in_order_once
from faults.work.run_log import RunLog
from support.regions import link_of, region_of
from support.site import append
from support.waiting import until

MINION = "eu-1"
TAG = f"sentinel/beacon/{MINION}/regional/line"
RULES = ("from-centre", "taken")


class Region:
    def __init__(self, world):
        self._world, self._run_log = world, RunLog(world.root / "region-commands")
        self._log, self._written = world.root / "regional.log", []
        append(self._log, "start")
        self._site = site = region_of(
            world.site,
            world.new_machine(),
            "eu",
            ["eu-*"],
            world.addresses,
            job_ttl="1d",
            roles={"hq": {"members": ["syndic:central"], "allow": ["cmd.run", "test.*"]}},
            syndic_rules=["taken.yaml"],
            syndic_heartbeat_interval=0.5,
        )
        beacon = {"beacon_module": "log", "file": str(self._log)}
        beacon["tags"] = {"line": {"regex": r"line (?P<n>\d+)"}}
        minion = site.new_minion(
            MINION, master_port=4606, heartbeat_interval=0.5, beacons={"regional": beacon}
        )
        world.add_region("eu", site.master, minion)
        for rule in RULES:
            command = self._run_log.command(rule + "-{{ data.n }}")
            action = f'{{local.cmd.run: [{{tgt: "{{{{ origin }}}}"}}, {{arg: ["{command}"]}}]}}'
            world.site.rule(f"name: {rule}\nmatch: {TAG}\ndo: {{it: {action}}}", f"{rule}.yaml")

    def begin(self):
        until(self._site.is_up)
        self._site.accept(MINION)
        self._world.site.accept_keys("eu")
        until(lambda: self._site.ask("rule.list") and link_of(self._site)["connected"])

    def step(self, rng):
        if rng.random() < 0.25:
            count, first = 20 if rng.random() < 0.03 else 1, len(self._written)
            self._written += [time.time()] * count
            append(self._log, *(f"line {n}" for n in range(first, first + count)))

    def check(self, history):
        runs, lines = self._run_log.runs(), range(len(self._written))
        if not (link := link_of(self._site))["connected"]:
            yield Broken(LOCKED_OUT, f"the region's link: {link['trouble']}")
        if fired := history.tagged("sentinel/rule/taken/*"):
            yield Broken(TWICE, f"the region's rule fired {len(fired)} time(s) at the centre too")
        for rule, log in zip(RULES, (history, History(self._site.events())), strict=True):
            events = log.tagged(TAG)
            numbers = [int(event["data"]["n"]) for event in events]
            yield from in_order_once(f"the lines for {rule}", numbers, lines)
            for n, event in zip(numbers, events, strict=True):
                reply = yield from log.outcome(event, rule, "cmd.run", ("ok", "interrupted"))
                if reply and reply["success"] and not runs[f"{rule}-{n}"]:
                    yield Broken(LOST, f"{rule}'s command {n} succeeded without running")
                for first, second in itertools.pairwise(runs[f"{rule}-{n}"]):
                    if not self._forgotten_by_both(self._written[n], first, second):
                        yield Broken(TWICE, f"{rule}'s command {n} ran at {first} and {second}")

    def _forgotten_by_both(self, written, first, second):
        restored = self._world.restored_between
        return restored(MINION, first - 1, second) and restored("eu", written, second)
