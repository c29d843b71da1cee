"""Carries out the evaluator's decisions on the master: logs each, and submits its actions."""

import logging
import time

from sentinel.control.eventlog import log as eventlog
from sentinel.control.guards import approvals
from sentinel.control.jobs.approval_queue import RuleContext
from sentinel.control.jobs.submit import Submitter
from sentinel.core.config.settings import MasterSettings
from sentinel.core.guards import approval_reasons
from sentinel.core.jobs.validation import validated_job
from sentinel.core.store.connection import Reader, StoreError
from sentinel.core.store.database import Transaction
from sentinel.model.errors import SentinelError, explain
from sentinel.model.events import Cause
from sentinel.model.names import derive_id
from sentinel.model.values import Data, normalise, printable
from sentinel.reactor.evaluator import Decision, job_id

log = logging.getLogger(__name__)


class ActionSubmitter:
    def __init__(self, submitter: Submitter, settings: MasterSettings) -> None:
        self._submitter = submitter
        self._settings = settings

    def carry_out(self, tx: Transaction, decision: Decision) -> None:
        if decision.outcome == "passed":
            name, id = decision.rule.name, decision.event.id
            log.debug("rule %s passed event %s: %s", name, id, decision.reason)
            return
        try:
            self._act(tx, decision)
        except StoreError:
            raise
        except Exception as error:
            self._set_aside(tx, decision, error)

    def _set_aside(self, tx: Transaction, decision: Decision, error: Exception) -> None:
        """Skip an event that raised, so that it cannot stop the reactor.

        The notice is deeper than `reactor_max_depth`, so that no rule fires on it.
        """
        event, rule = decision.event.id, decision.rule.name
        log.exception("rule %s: event %s is set aside", rule, event)
        cause = Cause(event, rule, self._settings.reactor_max_depth + 1)
        data = normalise({"event": event, "rule": rule, "reason": explain(error)[:1000]})
        eventlog.emit(tx, "sentinel/master/set_aside", data, cause)

    def _act(self, tx: Transaction, decision: Decision) -> None:
        rule, event = decision.rule, decision.event
        if decision.actions:
            _log_outcome(tx, decision, decision.outcome, describe(decision))
        for fault in decision.faults:
            _log_refusal(tx, decision, None, fault)
        automatic = RuleContext(
            _age(decision),
            needs_approval=decision.outcome == "held",
            evidence=decision.summary,
            opens_ticket=any(each.request.function == "ticket.open" for each in decision.actions),
        )
        authorizer = self._submitter.authorizer
        principal = authorizer.of_central() if rule.from_central else authorizer.of_rule(rule.name)
        for action in decision.actions if decision.outcome != "observed" else ():
            try:
                if action.name in decision.started:
                    job = validated_job(job_id(decision, action), decision.cause(), action.request)
                    self._submitter.adopt(tx, principal, job, action.request, event.origin)
                    continue
                self._submitter.submit(
                    tx,
                    principal,
                    decision.cause(),
                    action.request,
                    ttl=self._settings.job_ttl,
                    jid=job_id(decision, action),
                    automatic=automatic,
                )
            except StoreError:
                raise
            except SentinelError as error:
                _log_refusal(tx, decision, action.name, error)


def _age(decision: Decision) -> float:
    event = decision.event
    return 0 if decision.rule.absent else time.time() - min(event.time, event.received)


def rule_context_for(db: Reader, cause: Cause) -> RuleContext:
    """The context for a playbook's steps, from the firing that started it.

    A rule in `approve` mode gives no evidence to check, since a person has seen its events.
    """
    tag = f"sentinel/rule/{cause.rule}/fired"
    for report in eventlog.by_id(db, [derive_id(tag, str(cause.event), "")]):
        if events := eventlog.by_id(db, report.data["events"]):
            return RuleContext(
                report.data.get("age", 0), evidence=approval_reasons.evidence_of(events)
            )
    return RuleContext()


def describe(decision: Decision) -> Data:
    """The data of the event that says that a rule fired, observed or was held."""
    actions = [
        {
            "name": action.name,
            **action.request.view(),
            "jid": None if decision.outcome == "observed" else job_id(decision, action),
        }
        for action in decision.actions
    ]
    data: Data = {"key": list(decision.key), "events": list(decision.evidence), "actions": actions}
    if decision.outcome == "fired":
        data["age"] = round(max(_age(decision), 0), 3)
    if decision.started:
        data["on_minion"] = list(decision.started)
    if decision.outcome == "held":
        id = approvals.id_for(decision.rule.name, decision.event.id, "mode")
        data |= {"approval": id, "kind": "mode"}
    return data | {"reason": normalise(decision.reason)}


def _log_outcome(
    tx: Transaction, decision: Decision, outcome: str, data: Data, detail: str = ""
) -> None:
    rule, event = decision.rule, decision.event
    tag = f"sentinel/rule/{rule.name}/{outcome}"
    data = {
        "rule": rule.name,
        "version": rule.version,
        "tag": event.tag,
        "origin": event.origin,
        **data,
    }
    eventlog.emit(tx, tag, data, decision.cause(), id=derive_id(tag, event.id, detail))


def _log_refusal(
    tx: Transaction, decision: Decision, action: str | None, error: SentinelError
) -> None:
    view = normalise(error.within(at=decision.rule.at).view())
    log.warning("rule %s: an action is refused: %s", decision.rule.name, printable(view["reason"]))
    _log_outcome(tx, decision, "refused", {"action": action, **view}, f"{action} {error}")
