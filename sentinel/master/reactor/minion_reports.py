"""The master's side of rules that run on minions.

An event says which rules its minion has judged it by, and the master judges it by the rest. So each
rule judges each event once, even while a rule is being moved. A reported firing counts only if the
master's copy of the rule fires on the same events, and the master acts only on that copy.
"""

import time
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from sentinel.control.eventlog import log
from sentinel.core.jobs.validation import validated_job
from sentinel.core.store.connection import Reader, query_among
from sentinel.core.store.database import Transaction
from sentinel.master.reactor import verdicts
from sentinel.master.reactor.deferred_events import DeferredEvents, split_queue
from sentinel.master.reactor.environment import MasterEnvironment
from sentinel.model.drills import is_drill
from sentinel.model.errors import Invalid, Refused
from sentinel.model.events import Cause, Event, master_event
from sentinel.model.names import MASTER, derive_id
from sentinel.model.records import RuleReport
from sentinel.model.values import normalise, to_json
from sentinel.reactor.correlation import Memory, Slot, slot_of
from sentinel.reactor.evaluator import Action, Decision, RuleEvaluator, job_id
from sentinel.reactor.minion_placement import objection
from sentinel.reactor.rules import Rule, RuleSet
from sentinel.reactor.windows import Window

#: An `absent` rule that waits for pillar is tried again after this many seconds.
_ABSENT_RETRY = 5

_decode = msgspec.json.Decoder(list[RuleReport]).decode


def store_reports(tx: Transaction, event: str, reports: list[RuleReport]) -> None:
    """Store the reports that came with an event, unless the log has the event already."""
    body = to_json(normalise(msgspec.to_builtins(reports), -8))
    _decode(body)  # Refuse now what the reactor could not read later.
    if log.is_new(tx, event):
        tx.execute("INSERT INTO reports VALUES (?, ?) ON CONFLICT DO NOTHING", event, body)


class _EvidenceMemory:
    """A rule memory that holds only the events of one firing."""

    def __init__(self, events: list[Event]) -> None:
        self._events = {event.id: event for event in events}
        self._windows: dict[Slot, Window] = {}

    def window(self, slot: Slot) -> Window:
        return self._windows.get(slot, Window())

    def save(self, slot: Slot, window: Window, lifetime: float, due: float | None = None) -> None:
        self._windows[slot] = window

    def due(self, now: float) -> list[tuple[Slot, float]]:
        return []

    def events(self, ids: Sequence[str]) -> list[Event]:
        return [self._events[id] for id in ids if id in self._events]


def _was_started(decision: Decision, action: Action, report: RuleReport) -> bool:
    try:
        job = validated_job(job_id(decision, action), decision.cause(), action.request)
    except (Invalid, Refused):
        return False
    return job.client == "local" and job in report.jobs


class MasterEvaluator(RuleEvaluator):
    """Judges one page of the log, and checks the firings that minions report."""

    def __init__(
        self,
        rules: RuleSet,
        memory: Memory,
        environment: MasterEnvironment,
        max_depth: int,
        db: Reader,
        page: Sequence[Event],
    ) -> None:
        super().__init__(rules, memory, environment, max_depth)
        ids = [event.id for event in page if event.origin != MASTER]
        if len(ids) > 1 and not db.query("SELECT 1 FROM reports LIMIT 1"):
            ids = []
        rows = query_among(db, "SELECT event, body FROM reports WHERE event IN", ids)
        self._reports = {event: _decode(body) for event, body in rows}
        self._unconfirmed: list[Event] = []
        self._absent: dict[str, list[RuleReport]] = {}
        self._can_judge, self._queue_for = environment.can_judge, environment.queue_for
        #: By event and rule's name, the rules that must judge it later, each with its queue.
        self._deferred: dict[str, dict[str, tuple[Rule, str]]] = {}
        self._may_defer = True

    def _rules_for(self, event: Event) -> list[tuple[Rule, str]]:
        return [each for each in super()._rules_for(event) if self._judges_now(each[0], event)]

    def _judges_now(self, rule: Rule, event: Event) -> bool:
        if not (self._may_defer and (queue := self._queue_for(rule, event))):
            return True
        self._deferred.setdefault(event.id, {})[rule.name] = rule, queue
        return False

    def _fire_absent(self, rule: Rule, slot: Slot, window: Window, due: float) -> Decision:
        assert window.absence
        event = window.absence.event
        # One of the deferred events may be the one that the rule misses.
        if self._can_judge(rule, event.origin):
            return super()._fire_absent(rule, slot, window, due)
        self._memory.save(slot, window, rule.lifetime, time.time() + _ABSENT_RETRY)
        return Decision(rule, event, "passed", f"it waits for the pillar of {event.origin}")

    def evaluate_deferred(
        self, rule: str, event: Event, reports: list[RuleReport]
    ) -> Iterable[Decision]:
        """Judge an event by one rule, which could not judge it when the others did."""
        self._may_defer = False
        if reports:
            return self._check_reports(event, reports, rule)
        others = {each.name for each, _ in self._matching(event.tag)} - {rule}
        return self.apply_rules(event, skip=others)

    def evaluate(self, event: Event) -> Iterable[Decision]:
        return self._judge_reported(event) if event.id in self._reports else super().evaluate(event)

    def _judge_reported(self, event: Event) -> Iterator[Decision]:
        reports = {report.rule: report for report in self._reports[event.id]}
        yield from self.tick(event.received)
        yield from self.apply_rules(event, skip=reports)
        yield from self._check_reports(event, reports.values())

    def _check_reports(
        self, event: Event, reports: Iterable[RuleReport], *notice_key: str
    ) -> Iterator[Decision]:
        unconfirmed = []
        for report in reports:
            rule = self._rules.by_name.get(report.rule)
            if rule and not self._judges_now(rule, event):
                continue
            if report.outcome == "passed":
                if rule:
                    yield Decision(rule, event, "passed", report.reason)
                else:
                    self._absent.setdefault(event.id, []).append(report)
                continue
            if decision := rule and self._confirm(rule, event, report):
                yield decision
            if not decision or len(decision.started) < len(report.jobs):
                unconfirmed.append(report)
        if unconfirmed:
            tag = f"sentinel/minion/{event.origin}/rule/unconfirmed"
            data = {"id": event.origin, "reports": msgspec.to_builtins(unconfirmed)}
            cause, id = (
                Cause(event.id, None, event.depth + 1),
                derive_id(tag, event.id, *notice_key),
            )
            self._unconfirmed.append(master_event(tag, data, cause, id=id, origin=event.origin))

    def _judge_again(self, rule: Rule, event: Event, report: RuleReport) -> Decision | None:
        ids = [id for id in dict.fromkeys(report.evidence) if id != event.id]
        needed = rule.count.at_least * rule.count.each if rule.count else 0
        needed += sum(stage.at_least for stage in rule.sequence.stages) if rule.sequence else 0
        earlier = self._memory.events(ids[-needed:]) if needed else []
        # By the minion's clock, as it was judged there.
        events = [
            replace(each, received=max(each.time, each.received))
            for each in (*earlier, event)
            if each.origin == event.origin
        ]
        evaluator = RuleEvaluator(
            RuleSet([rule]), _EvidenceMemory(events), self._environment, self._max_depth
        )
        last = [evaluator.apply_rules(each) for each in events][-1]
        return replace(last[0], event=event) if last and last[0].outcome != "passed" else None

    def _confirm(self, rule: Rule, event: Event, report: RuleReport) -> Decision | None:
        if objection(rule) or not (again := self._judge_again(rule, event, report)):
            return None
        started = [each.name for each in again.actions if _was_started(again, each, report)]
        if not self._starts_cooldown(again, report):
            return None
        if again.outcome == "refused":
            return again
        if report.outcome == "observed" or not (started or again.outcome == "fired"):
            return replace(again, outcome="observed", reason=report.reason or again.reason)
        acts = again.outcome == "fired"
        actions = [
            each
            for each in again.actions
            if each.name in started
            or (acts and (each.request.client != "local" or each.name in report.left))
        ]
        return replace(
            again, outcome="fired", reason=report.reason, actions=actions, started=started
        )

    def _starts_cooldown(self, decision: Decision, report: RuleReport) -> bool:
        """Start the rule's cooldown, or return False during one. So reports cannot bypass it."""
        rule, event = decision.rule, decision.event
        if not rule.cooldown:
            return True
        slot = slot_of(rule, list(decision.key), drill=is_drill(event.data))
        instant = min(event.time, event.received)
        unconfirmed = bool(decision.summary and decision.summary.unconfirmed)
        if self._memory.window(slot).is_cooling(instant, rule.cooldown, unconfirmed=unconfirmed):
            return False
        # As for any rule, a firing under a pause or a silence starts no cooldown.
        if not (decision.reason or (report.outcome == "observed" and report.reason)):
            window = Window(fired_unconfirmed=instant) if unconfirmed else Window(fired=instant)
            self._memory.save(slot, window, rule.lifetime)
        return True

    def write(self, tx: Transaction, judged: Sequence[Event], deferred: DeferredEvents) -> None:
        """`judged` are the new events that it has judged."""
        later = []
        for event in judged if self._deferred else ():
            for name, (rule, queue) in self._deferred.get(event.id, {}).items():
                reports = [each for each in self._reports.get(event.id, ()) if each.rule == name]
                deferred.add(tx, name, queue, event, reports[-1:])
                reason = f"for now: it is judged once the pillar of {event.origin} is rendered"
                if address := split_queue(queue)[1]:
                    reason = f"for now: it is judged once {address} has been looked up in DNS"
                later.append(Decision(rule, event, "passed", reason))
        if later:
            # For `explain`, and so that a central master's copy of the rule leaves the event alone.
            verdicts.record(tx, later, time.time())
        if self._reports:
            used = [(event.id,) for event in judged if event.id in self._reports]
            tx.execute_many("DELETE FROM reports WHERE event = ?", used)
        if self._absent:
            verdicts.record_absent(tx, self._absent, time.time())
        for notice in self._unconfirmed:
            log.append(tx, notice)
