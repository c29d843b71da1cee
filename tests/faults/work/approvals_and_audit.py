"""Actions that wait for a person, a rule that runs past its budget, and the trail of it all."""

import itertools
import re
import time
from collections import Counter
from contextlib import suppress

from sentinel.control.audit import signed_checkpoints
from sentinel.control.audit.verifier import Verifier
from sentinel.model.errors import SentinelError

from faults.history import LOST, TWICE, Broken
from faults.work.run_log import RunLog

HELD, AUDITED = "held back", "audited"
BUDGET = 5


class ApprovalsAndAudit:
    """Of the numbered requests, one in three is granted, one denied and one left waiting."""

    def __init__(self, world):
        self._world, self._run_log = world, RunLog(world.root / "oversight")
        self._numbers = itertools.count()
        #: By number: when it was fired; when a grant was first tried; around its confirmation.
        self._fired, self._tried, self._confirmed = {}, {}, {}
        #: Checkpoints as a SIEM would hold them, with the instants around their first sight.
        self._witnessed = {}
        world.site.master.configure(audit_checkpoint_interval=1)
        asked, spent = (self._run_log.command(name + "-{{ data.n }}") for name in ("ask", "spend"))
        world.site.rule(
            f"""
            name: ask
            match: oversight
            mode: approve
            approval: {{expires: 30d}}
            do: {{it: {{local.cmd.run: [{{tgt: web1}}, {{arg: ["{asked}"]}}]}}}}
            ---
            name: spend
            match: oversight
            budget: {{actions: {BUDGET}, per: 30d}}
            approval: {{expires: 30d}}
            do: {{it: {{local.cmd.run: [{{tgt: web2}}, {{arg: ["{spent}"]}}]}}}}
            """,
            "oversight.yaml",
        )

    def begin(self):
        self._finger = self._world.site.ask("key.list")[0]["master"]

    def step(self, rng):
        with suppress(SentinelError):
            if rng.random() < 0.08:
                self._fired[n := next(self._numbers)] = time.time()
                self._world.site.fire("oversight", {"n": n})
            if rng.random() < 0.05:
                self._decide()
            if rng.random() < 0.03:
                began, checkpoints = time.time(), self._checkpoints()
                for seal in checkpoints:
                    self._witnessed.setdefault(seal, (began, time.time()))

    def _waiting(self):
        for entry in self._world.site.ask("approval.list"):
            if entry["storm"] and entry["rule"] == "ask":
                yield from self._world.site.ask("approval.list", storm=entry["id"])
            else:
                yield entry

    def _decide(self):
        for approval in self._waiting():
            if approval["rule"] != "ask":
                continue
            n, now = int(re.search(r"ask-(\d+)", approval["actions"][0]["arg"][0])[1]), time.time()
            if n % 3 == 0:
                self._tried.setdefault(n, now)
                self._world.site.ask("approval.decide", grants=True, ids=[approval["id"]])
                self._confirmed[n] = (now, time.time())
            elif n % 3 == 1:
                self._world.site.ask("approval.decide", grants=False, ids=[approval["id"]])

    def _checkpoints(self):
        pages = self._world.site.ask("audit.checkpoints")
        return [signed_checkpoints.parse(each) for page in pages for each in page]

    def check(self, history):
        yield from self._check_approvals(history)
        yield from self._check_budget(history)
        yield from self._check_trail(history)

    def _check_approvals(self, history):
        world, runs = self._world, self._run_log.runs()
        granted = {event["cause"] for event in history.tagged("sentinel/approval/*/granted")}
        events = {e["data"]["n"]: e for e in history.tagged("oversight") if e["id"] in granted}
        for n, fired in self._fired.items():
            times = runs[f"ask-{n}"]
            if times and times[0] < self._tried.get(n, float("inf")):
                yield Broken(HELD, f"request {n} ran before anyone granted it")
            for first, second in itertools.pairwise(times):
                by_minion = world.restored_between("web1", first - 1, second)
                if not (by_minion and world.restored_between(world.store_host.name, fired, second)):
                    yield Broken(TWICE, f"request {n} ran at {first} and {second}")
            if n in events:
                reply = yield from history.outcome(
                    events[n], "ask", "cmd.run", ("ok", "interrupted")
                )
                if reply and reply["success"] and not times:
                    yield Broken(LOST, f"request {n} succeeded without running")
            elif n in self._confirmed and not any(map(world.master_forgot, self._confirmed[n])):
                yield Broken(LOST, f"the grant of request {n} is not in the log")

    def _check_budget(self, history):
        world, runs = self._world, self._run_log.runs()
        events = history.tagged("oversight")
        for event in events[:BUDGET]:
            yield from history.outcome(event, "spend", "cmd.run", ("ok", "interrupted"))
        # A restore forgets an event together with what was spent on it.
        ran = [event["data"]["n"] for event in events if runs[f"spend-{event['data']['n']}"]]
        restores = sum(restore.host == world.store_host.name for restore in world.restores)
        in_all = sum(bool(runs[f"spend-{n}"]) for n in self._fired)
        if len(ran) > BUDGET or in_all > BUDGET * (1 + restores):
            yield Broken(HELD, f"{in_all} actions ran on a budget of {BUDGET}, among them {ran}")

    def _check_trail(self, history):
        world = self._world
        held = [s for s, seen in self._witnessed.items() if not any(map(world.master_forgot, seen))]
        verifier = Verifier(self._finger, [*held, *self._checkpoints()], is_export=False)
        lines = [line for page in world.site.ask("audit.export") for line in page]
        verifier.check(line.encode() for line in lines)
        yield from (Broken(AUDITED, fault.reason) for fault in verifier.faults)
        if not verifier.matched:
            yield Broken(AUDITED, "no checkpoint vouches for the trail")
        entered = Counter(re.findall(r'"event":"(\w+)","cause"', "".join(lines)))
        for event in (*history.tagged("sentinel/job/*"), *history.tagged("sentinel/approval/*")):
            if entered[event["id"]] != 1:
                yield Broken(AUDITED, f"{event['tag']} has {entered[event['id']]} entries")
