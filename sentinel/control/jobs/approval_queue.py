"""Holds automatic actions for approval, and releases or ends them as a person decides."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from sentinel.control.eventlog import log
from sentinel.control.guards import approval_storms, approvals
from sentinel.control.guards.approval_storms import MAX_SINGLE, StormVote
from sentinel.control.guards.approvals import Approval
from sentinel.control.jobs import outbox, recalls
from sentinel.control.jobs.holds import Guards, Hold
from sentinel.core.batching import batches
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import NoAnswer, Refused
from sentinel.model.events import Cause
from sentinel.model.jobs import Job, Request, Result
from sentinel.model.names import derive_id
from sentinel.model.units import format_time
from sentinel.plugin.registry import find_function

#: Bulk work handles about this many actions in one transaction.
BATCH = 200
_NOT_APPROVED = Result.of("expired", "Nobody approved it in time.")


class ApprovalQueue:
    def __init__(
        self, guards: Guards, notify: Callable[[Transaction, Cause, Request, str], object]
    ) -> None:
        self._guards = guards
        self._notify = notify

    def _find(self, tx: Transaction, id: str) -> Approval | None:
        return self._guards.state(tx).approvals.get(id) or approvals.find(tx, id)

    def _save(self, tx: Transaction, approval: Approval) -> None:
        self._guards.state(tx).approvals[approval.id] = approval
        approvals.save_later(tx, approval)

    def hold(self, tx: Transaction, job: Job, hold: Hold) -> None:
        """Hold a job. Jobs that one event causes share an approval, if the reason is the same."""
        cause, now = job.cause, time.time()
        rule, id = str(cause.rule), approvals.id_for(cause.rule, cause.event, hold.kind)
        while (approval := self._find(tx, id)) and approval.state != "pending":
            id = approvals.id_for(id)
        if approval:
            approval.jobs[job.jid] = list(
                dict.fromkeys([*approval.jobs.get(job.jid, ()), *hold.minions])
            )
            # Earlier votes, also those on its storm, did not cover this job.
            approval.votes, approval.seq = [], 0
            self._save(tx, approval)
            return
        terms = self._guards.limits_of(rule).approval
        approval = Approval(
            id=id,
            kind=hold.kind,
            why=hold.why,
            cause=cause,
            requester=f"rule:{rule}",
            people=terms.people,
            requested=now,
            expires=now + terms.expires,
            jobs={job.jid: hold.minions},
        )
        is_first = not self._guards.state(tx).count_pending(rule, hold.kind)
        data = {"rule": rule, "approval": id, "kind": hold.kind, "reason": hold.why}
        outcomes = ["tripped"] if is_first and hold.kind == "budget" else []
        # In the mode `approve`, the reactor has logged `held` already.
        for what in outcomes if hold.kind == "mode" else [*outcomes, "held"]:
            tag = f"sentinel/rule/{rule}/{what}"
            log.emit(tx, tag, data, cause, id=derive_id(tag, id))
        # A flood makes one ticket, not one for each action.
        needs_ticket = hold.always_ticket or (is_first and hold.kind != "pause")
        subject = f"{job.function} by rule {rule}" if needs_ticket else None
        self.request(tx, approval, subject, has_ticket=hold.has_ticket)

    def request(
        self, tx: Transaction, approval: Approval, subject: str | None, *, has_ticket: bool = False
    ) -> None:
        """Store and log a new approval. With a `subject`, tell a person of it or of its storm."""
        earlier, state = 0, self._guards.state(tx)
        if rule := approval.cause.rule:
            earlier = state.count_pending(rule, approval.kind)
            state.pending[rule, approval.kind] += 1
        self._save(tx, approval)
        approvals.announce(tx, approval, "requested")
        if subject and earlier == MAX_SINGLE:
            body = (
                f"More than {MAX_SINGLE} approvals wait, and further ones get no ticket. "
                f"The latest: {approval.why}.\nThey are one entry in: sentinel approval list\n"
            )
            key = f"approvals-{rule}-{approval.kind}"
            self._open_ticket(tx, approval, key, f"Many approvals needed: {subject}", body)
        elif subject and earlier < MAX_SINGLE and not has_ticket:
            body = (
                f"{approval.why}.\nUntil {format_time(approval.expires)}:\n"
                f"sentinel approval list\nsentinel approval grant {approval.id}\n"
            )
            key = f"approval-{approval.id}"
            self._open_ticket(tx, approval, key, f"Approval needed: {subject}", body)

    def _open_ticket(
        self, tx: Transaction, approval: Approval, key: str, title: str, body: str
    ) -> None:
        fields = {"title": title, "body": body, "severity": "high", "key": key}
        cause = Cause(approval.cause.event, None, approval.cause.depth)
        ticket = Request("runner", "ticket.open", [], fields)
        self._notify(tx, cause, ticket, derive_id("ticket", approval.id))

    def conclude(self, tx: Transaction, decided: Sequence[Approval]) -> None:
        """Store the approvals' new states, and release or end their jobs accordingly."""
        granted, ended = list[tuple[str, str]](), dict[tuple[str, str], Result]()
        for approval in decided:
            self._save(tx, approval)
            is_pending = approval.state == "pending"
            approvals.announce(tx, approval, "voted" if is_pending else approval.state)
            held = [(jid, minion) for jid, minions in approval.jobs.items() for minion in minions]
            if approval.state == "granted":
                granted += held
            elif not is_pending:
                ended |= dict.fromkeys(held, _result_of(approval))
        self._guards.state(tx).pending.clear()
        outbox.end_held(tx, ended)
        expires = time.time() + self._guards.settings.job_ttl
        released = outbox.release_held(tx, granted, expires)
        jobs = outbox.find_each(tx, (entry.jid for entry in released))
        for entry in released:
            job = jobs[entry.jid]
            function = find_function(job.client, job.function)
            self._guards.charge(tx, job.cause.rule, function, job.jid, [entry.minion])

    def expire(self, store: Store) -> None:
        while approvals.overdue(store):
            with store.transaction() as tx:
                overdue = list(_first_batch(approvals.overdue(tx)))
                for approval in overdue:
                    approval.state = "expired"
                self.conclude(tx, overdue)

    def apply_storm_vote(self, store: Store, id: str) -> Iterator[StormVote]:
        """Apply a stored vote to its storm's approvals, and yield it after each transaction.

        Any master may do so at any time, since the position commits with the votes.
        """
        while True:
            with store.transaction() as tx:
                if not (progress := approval_storms.get_vote(tx, id)).done:
                    self._apply_batch(tx, progress)
            yield progress
            if progress.done:
                return

    def _apply_batch(self, tx: Transaction, progress: StormVote) -> None:
        vote, voted = progress.vote, []
        batch = list(_first_batch(progress.storm.oldest(tx, progress.position, BATCH)))
        for approval in batch:
            try:
                approval.add_vote(vote.user, grants=vote.grants, reason=vote.reason)
            except (NoAnswer, Refused):
                continue  # It has just expired, or this person may not vote on it. It is counted.
            voted.append(approval)
        self.conclude(tx, voted)
        progress.voted += len(voted)
        progress.still_pending += sum(each.state == "pending" for each in voted)
        progress.position, progress.done = batch[-1].seq if batch else progress.position, not batch
        approval_storms.save_vote(tx, progress)

    def hold_recalled(self, store: Store, recall: recalls.Recall) -> None:
        while seqs := recalls.still_queued(store, recall):
            for batch in batches(seqs, BATCH):
                with store.transaction() as tx:
                    for job, minions in outbox.hold(tx, batch):
                        self.hold(tx, job, Hold("pause", recall.why, minions))
        with store.transaction() as tx:
            recalls.finish(tx, recall)

    def finish_bulk_work(self, store: Store) -> None:
        """Carry out the recalls and the votes on storms that are stored and not yet finished."""
        for recall in recalls.unfinished(store):
            self.hold_recalled(store, recall)
        for id in approval_storms.unfinished_votes(store):
            for _ in self.apply_storm_vote(store, id):
                pass


def _first_batch(candidates: Iterable[Approval]) -> Iterator[Approval]:
    """The first approvals, up to the one with which they hold `BATCH` actions."""
    actions = 0
    for approval in candidates:
        yield approval
        if (actions := actions + approval.count_actions()) >= BATCH:
            return


def _result_of(approval: Approval) -> Result:
    if approval.state != "denied":
        return _NOT_APPROVED
    vote = approval.votes[-1]
    reason = f": {vote.reason}" if vote.reason else ""
    return Result.of("refused", f"Denied by {vote.user}{reason}")
