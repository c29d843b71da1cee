"""Storms of approvals, for a rule whose target needs pillar and whose queue is recalled."""

from contextlib import suppress

from sentinel.model.errors import SentinelError

from faults.history import Broken
from faults.work.approvals_and_audit import HELD

BURST = 12


class Storms:
    """Each action runs once, and only after a vote on a list that showed it."""

    def __init__(self, world):
        self._site = world.site
        #: The events whose approvals were listed before a vote.
        self._shown = set()
        world.site.rule(
            """
            name: storm
            match: storm
            mode: approve
            approval: {expires: 30d}
            do: {it: {local.test.ping: [{tgt: "web2 or I@no:such"}, {tgt_type: compound}]}}
            """,
            "storm.yaml",
        )

    def begin(self):
        pass

    def step(self, rng):
        with suppress(SentinelError):
            if rng.random() < 0.01:
                self._site.ask("event.fire", events=[("storm", {})] * BURST)
            if rng.random() < 0.01:
                self._grant()
                if rng.random() < 0.5:
                    self._site.ask("rules.recall", rule="storm")

    def _grant(self):
        for entry in self._site.ask("approval.list"):
            if entry["rule"] == "storm":
                is_storm = entry["storm"]
                shown = self._site.ask("approval.list", storm=entry["id"]) if is_storm else [entry]
                self._shown.update(each["cause"] for each in shown)
                self._site.ask("approval.decide", grants=True, ids=[entry["id"]])

    def check(self, history):
        with suppress(SentinelError):
            self._grant()
        granted = {event["cause"] for event in history.tagged("sentinel/approval/*/granted")}
        for event in history.tagged("storm"):
            reply = yield from history.outcome(event, "storm", "test.ping", ("ok",))
            if reply and event["id"] not in granted & self._shown:
                yield Broken(HELD, f"the action for {event['id']} ran without a vote on it")
