"""Holds automatic actions for approval, and releases or ends them as a person decides."""

import time
from collections.abc import Callable, Sized
from typing import NamedTuple

from sentinel.control.eventlog import log
from sentinel.control.guards import approvals, budgets, pauses_and_silences
from sentinel.control.guards.approvals import Approval, ApprovalKind
from sentinel.control.jobs import outbox
from sentinel.core.config.settings import MasterSettings
from sentinel.core.guards import approval_reasons, familiar_addresses
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Refused
from sentinel.model.events import Cause
from sentinel.model.jobs import Job, Request, Result
from sentinel.model.limits import Limits, TriggerEvidence
from sentinel.model.names import derive_id
from sentinel.model.units import format_duration, format_time
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import find_function, safety_of

MAX_PENDING = 10_000


class RuleContext(NamedTuple):
    """What is known about a job that a rule, or a rule's playbook, asks for."""

    #: The age of the event behind it, in seconds.
    age: float = 0
    needs_approval: bool = False
    #: False for an undo, which no budget limits.
    budgeted: bool = True
    #: None if a person has seen the events, and agreed.
    evidence: TriggerEvidence | None = None
    #: Whether the rule opens a ticket itself, which then mentions the approval.
    opens_ticket: bool = False


class Hold(NamedTuple):
    """Why a job must wait for approval, and on which minions."""

    kind: ApprovalKind
    why: str
    minions: list[str]
    #: Whether each such approval gets a ticket. Otherwise only the first of a flood does.
    always_ticket: bool = False
    has_ticket: bool = False


class ApprovalQueue:
    """Applies pauses, modes, `max_age`, safety checks and budgets to the jobs of rules."""

    def __init__(
        self,
        settings: MasterSettings,
        fleet: Callable[[], Sized],
        notify: Callable[[Transaction, Cause, Request, str], object],
    ) -> None:
        self._settings = settings
        self._fleet = fleet
        self._notify = notify
        #: Set once the rules are loaded.
        self.limits_of: Callable[[str], Limits] = lambda _: Limits()
        self._pause_cache: tuple[Transaction, pauses_and_silences.PausesAndSilences] | None = None
        self._count_cache: tuple[Transaction | None, dict[tuple[str, ApprovalKind], int]] = None, {}

    def _pending_counts(self, tx: Transaction) -> dict[tuple[str, ApprovalKind], int]:
        """Return the counts of pending approvals by rule and kind, cached for this transaction."""
        if self._count_cache[0] is not tx:
            self._count_cache = tx, {}
        return self._count_cache[1]

    def _count_pending(self, tx: Transaction, rule: str, kind: ApprovalKind) -> int:
        if (rule, kind) not in (counts := self._pending_counts(tx)):
            counts[rule, kind] = approvals.count_pending(tx, rule, kind)
        return counts[rule, kind]

    def _pause_of(self, tx: Transaction, rule: str) -> str | None:
        if not self._pause_cache or self._pause_cache[0] is not tx:
            self._pause_cache = tx, pauses_and_silences.load(tx)
        return self._pause_cache[1].pause_of(rule)

    def _accounts(self, rule: str, function: Function) -> list[budgets.Account]:
        rule_budget = self.limits_of(rule).budget
        return list(budgets.accounts(self._settings, rule, rule_budget, function.name))

    def ttl(self, rule: str, function: Function, context: RuleContext, ttl: float) -> float:
        """Shorten a containment's time to live, so that no offline minion acts on an old event."""
        if function.effect != "contains" or safety_of(function.name).never_held:
            return ttl
        return min(ttl, max(self.limits_of(rule).max_age - context.age, 1))

    def find_hold(
        self,
        tx: Transaction,
        job: Job,
        function: Function,
        minions: list[str],
        context: RuleContext,
    ) -> Hold | None:
        """Decide which of the minions must wait, and why. It writes nothing."""
        if safety_of(function.name).never_held or not minions:
            return None
        hold = self._first_hold(tx, job, function, minions, context)
        if hold and self._count_pending(tx, str(job.cause.rule), hold.kind) >= MAX_PENDING:
            raise Refused(f"{hold.why}, and {MAX_PENDING:,} approvals are waiting already")
        return hold

    def _first_hold(
        self,
        tx: Transaction,
        job: Job,
        function: Function,
        minions: list[str],
        context: RuleContext,
    ) -> Hold | None:
        limits = self.limits_of(rule := str(job.cause.rule))
        if paused := self._pause_of(tx, rule):
            return Hold("pause", paused, minions)
        if context.needs_approval:
            return Hold("mode", "the rule's mode is approve", minions, always_ticket=True)
        if function.effect == "contains" and context.age > limits.max_age:
            why = f"its event is {format_duration(context.age)} old, past max_age"
            return Hold("max_age", why, minions)
        spares_private = limits.spares_private and not self._settings.block_private_addresses
        if context.evidence and (
            reason := approval_reasons.find_reason(
                tx, function, job, context.evidence, spares_private=spares_private
            )
        ):
            return Hold(*reason, minions, always_ticket=True, has_ticket=context.opens_ticket)
        if not (context.budgeted and (accounts := self._accounts(rule, function))):
            return None
        if approvals.has_pending(tx, rule, "budget"):
            return Hold("budget", "the rule's breaker is open", minions)
        size = len(self._fleet())
        balances = [budgets.Balance(tx, account, function, size) for account in accounts]
        held, why = [], ""
        for minion in minions:
            if objection := next(filter(None, (each.objection(minion) for each in balances)), None):
                held.append(minion)
                why = why or objection
            else:
                for balance in balances:
                    balance.draw(minion)
        return Hold("budget", why, held) if held else None

    def charge(self, tx: Transaction, job: Job, function: Function, minions: list[str]) -> None:
        if job.cause.rule and not safety_of(function.name).never_held:
            budgets.spend(tx, self._accounts(job.cause.rule, function), function, job.jid, minions)

    def forget_blocked_address(
        self, tx: Transaction, job: Job, function: Function, context: RuleContext
    ) -> None:
        """An address that is blocked without a hold stops counting as familiar."""
        if context.evidence and (network := approval_reasons.blocked_network(function, job)):
            familiar_addresses.forget(tx, network)

    def hold(self, tx: Transaction, job: Job, hold: Hold) -> Approval:
        """Hold a job. Jobs that one event causes share an approval, if the reason is the same."""
        cause, now = job.cause, time.time()
        rule, id = str(cause.rule), approvals.id_for(cause.rule, cause.event, hold.kind)
        while (approval := approvals.find(tx, id)) and approval.state != "pending":
            id = approvals.id_for(id)
        is_new, terms = not approval, self.limits_of(rule).approval
        approval = approval or Approval(
            id=id,
            kind=hold.kind,
            why=hold.why,
            cause=cause,
            requester=f"rule:{rule}",
            people=terms.people,
            requested=now,
            expires=now + terms.expires,
        )
        is_first = is_new and not approvals.has_pending(tx, rule, hold.kind)
        approval.jobs[job.jid] = hold.minions
        # Earlier votes did not cover this job.
        approval.votes = []
        approvals.save(tx, approval)
        if is_new:
            if (rule, hold.kind) in (counts := self._pending_counts(tx)):
                counts[rule, hold.kind] += 1
            data = {"rule": rule, "approval": id, "kind": hold.kind, "reason": hold.why}
            outcomes = ["tripped"] if is_first and hold.kind == "budget" else []
            # In the mode `approve`, the reactor has logged `held` already.
            for what in outcomes if hold.kind == "mode" else [*outcomes, "held"]:
                tag = f"sentinel/rule/{rule}/{what}"
                log.emit(tx, tag, data, cause, id=derive_id(tag, id))
            # A flood makes one ticket, not one for each action.
            needs_ticket = hold.always_ticket or (is_first and hold.kind != "pause")
            subject = f"{job.function} by rule {rule}"
            self.request(tx, approval, subject if needs_ticket and not hold.has_ticket else None)
        return approval

    def request(self, tx: Transaction, approval: Approval, subject: str | None) -> None:
        """Log a new approval. With a `subject`, open a ticket for it too."""
        approvals.announce(tx, approval, "requested")
        if subject:
            body = (
                f"{approval.why}.\nUntil {format_time(approval.expires)}:\n"
                f"sentinel approval list\nsentinel approval grant {approval.id}\n"
            )
            fields = {"title": f"Approval needed: {subject}", "body": body, "severity": "high"}
            fields["key"] = f"approval-{approval.id}"
            ticket = Request("runner", "ticket.open", [], fields)
            cause = Cause(approval.cause.event, None, approval.cause.depth)
            self._notify(tx, cause, ticket, derive_id("ticket", approval.id))

    def hold_queued(self, tx: Transaction, rule: str | None, why: str) -> int:
        """For a pause: hold the jobs that rules have queued. Return how many actions that is."""
        count = 0
        for job, minions in outbox.open_by_rules(tx, "queued"):
            if rule in (None, job.cause.rule) and not safety_of(job.function).never_held:
                self.hold(tx, job, Hold("pause", why, minions))
                outbox.hold(tx, job.jid)
                count += len(minions)
        return count

    def vote(self, tx: Transaction, id: str, user: str, *, grants: bool, reason: str) -> Approval:
        approval = approvals.get(tx, id)
        approval.add_vote(user, grants=grants, reason=reason)
        self.conclude(tx, approval)
        return approval

    def conclude(self, tx: Transaction, approval: Approval) -> None:
        """Store the approval's new state, and release or end its jobs accordingly."""
        approvals.save(tx, approval)
        approvals.announce(tx, approval, "voted" if approval.state == "pending" else approval.state)
        for jid, minions in approval.jobs.items():
            if approval.state == "granted" and (job := outbox.find(tx, jid)):
                expires = time.time() + self._settings.job_ttl
                released = outbox.release_held(tx, job, minions, expires)
                self.charge(tx, job, find_function(job.client, job.function), released)
            elif approval.state == "denied":
                vote = approval.votes[-1]
                text = f"Denied by {vote.user}" + (f": {vote.reason}" if vote.reason else "")
                outbox.end_held(tx, jid, minions, Result.of("refused", text))
            elif approval.state != "pending":
                result = Result.of("expired", "Nobody approved it in time.")
                outbox.end_held(tx, jid, minions, result)

    def expire(self, store: Store) -> None:
        while approvals.overdue(store):
            with store.transaction() as tx:
                for approval in approvals.overdue(tx):
                    approval.state = "expired"
                    self.conclude(tx, approval)
