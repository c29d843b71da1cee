"""The running reactor: a cursor into the event log that turns decisions into jobs."""

import time

from sentinel.control.eventlog import cursors
from sentinel.control.eventlog import log as eventlog
from sentinel.control.guards import pauses_and_silences
from sentinel.control.guards.stored_logins import note_stored_logins
from sentinel.control.jobs.submit import Submitter
from sentinel.core.config.settings import MasterSettings
from sentinel.core.guards import familiar_addresses
from sentinel.core.store.database import Store
from sentinel.core.store.schema import counter, set_counter
from sentinel.master.reactor import active_drills, verdicts, windows
from sentinel.master.reactor.actions import ActionSubmitter
from sentinel.master.reactor.live_rules import LiveRules
from sentinel.master.reactor.minion_reports import MasterEvaluator
from sentinel.model.events import Event
from sentinel.reactor.core import RuleEnvironment
from sentinel.reactor.rules import Rule

_TICK = 0.25
#: A longer break in the ticks means that the master was away.
_AWAY_SECONDS = 3
#: After that, minions need this long to reconnect and send what they have kept.
_RECONNECT_SECONDS = 7
_STAMP, _STAMP_INTERVAL = "reactor alive", 5


class _Live(RuleEnvironment):
    def __init__(self, store: Store, submitter: Submitter) -> None:
        self._restraints = pauses_and_silences.load(store)
        self._fleet = submitter.fleet
        self._store = store
        self._included: dict[tuple[str, str], bool] = {}

    def includes(self, target: str, origin: str) -> bool:
        if (target, origin) not in self._included:
            self._included[target, origin] = self._fleet.includes(target, origin)
        return self._included[target, origin]

    def restraint(self, rule: Rule, event: Event) -> str | None:
        return self._restraints.reason(rule.name, event, self.includes)

    def is_drilling(self, origin: str) -> bool:
        return active_drills.is_under_way(self._store, origin)


class Reactor:
    def __init__(
        self, settings: MasterSettings, store: Store, submitter: Submitter, rulebook: LiveRules
    ) -> None:
        self._settings = settings
        self._store = store
        self._submitter = submitter
        self._actor = ActionSubmitter(submitter, settings)
        self._rulebook = rulebook
        # The trail may last have heard of another master's rules.
        rulebook.audit()
        note_stored_logins(store)
        self._stamped: float = counter(store, _STAMP)
        self._alive: float | None = None
        self._cursor = cursors.claim(store, "reactor")
        self._follower = eventlog.Follower(store, self._cursor.position)
        self.wake = rulebook.on_change = self._follower.wake

    def _allow_for_absence(self) -> None:
        """Time in which the master could hear nothing does not count as anyone's silence."""
        now = time.time()
        away = now - (self._alive or self._stamped or now)
        was_away = self._alive is None or abs(away) > _AWAY_SECONDS
        if was_away or abs(now - self._stamped) > _STAMP_INTERVAL:
            with self._store.transaction() as tx:
                if was_away:
                    windows.postpone(tx, away, now + _RECONNECT_SECONDS)
                set_counter(tx, _STAMP, int(now))
            self._stamped = now
        self._alive = now

    def step(self) -> None:
        """Cursor, windows and jobs commit together, so each event is judged exactly once."""
        page = self._follower.peek(_TICK if self._rulebook.rules.needs_ticks else None)
        rules, stored = self._rulebook.rules, windows.LogBackedMemory(self._store)
        if rules.needs_ticks:
            self._allow_for_absence()
        if not (page.events or (rules.needs_ticks and stored.soonest <= time.time())):
            return
        around = _Live(self._store, self._submitter)
        depth = self._settings.reactor_max_depth
        judge = MasterEvaluator(rules, stored, around, depth, self._store, page.events)
        decisions = [decision for event in page.events for decision in judge.judge(event)]
        if not page.events:
            decisions += judge.tick(time.time())
        with self._store.transaction() as tx:
            if not self._cursor.advance(tx, self._follower.position, page.end):
                self._follower.position = self._cursor.stored(tx)
                return
            stored.write(tx)
            familiar_addresses.record_logins(tx, page.events)
            judge.write(tx)
            verdicts.record(tx, decisions, time.time())
            for decision in decisions:
                self._actor.carry_out(tx, decision)
        self._follower.position = page.end
