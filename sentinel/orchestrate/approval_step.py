"""A step that waits for people to approve."""

from sentinel.control.guards import approvals
from sentinel.control.guards.approvals import Approval
from sentinel.model.values import normalise
from sentinel.orchestrate.plan import ApprovalStep, Step
from sentinel.orchestrate.run_transaction import RunTransaction
from sentinel.orchestrate.runs import Progress, StepState


def ask(turn: RunTransaction, step: Step, consent: ApprovalStep, progress: Progress) -> None:
    run = turn.run
    progress.due = turn.now + (step.policy.timeout or turn.terms.job_ttl)
    approval = Approval(
        id=approvals.id_for(run.id, step.name),
        kind="step",
        why=normalise(consent.message(turn.variables))[:1000],
        cause=run.cause,
        requester=run.requester,
        people=consent.people,
        requested=turn.now,
        expires=progress.due,
        run=run.id,
    )
    progress.approval = approval.id
    approvals.save(turn.tx, approval)
    turn.terms.submitter.approvals.request(turn.tx, approval, f"step {step.name} of {run.name}")


def look(
    turn: RunTransaction, progress: Progress, *, withdraw: bool
) -> tuple[StepState, str] | None:
    approval = approvals.get(turn.tx, str(progress.approval))
    if approval.state == "pending":
        if not withdraw and turn.now < approval.expires:
            return None
        approval.state = "withdrawn" if withdraw else "expired"
        turn.terms.submitter.approvals.conclude(turn.tx, approval)
    if approval.state == "granted":
        return "ok", f"granted by {' and '.join(vote.user for vote in approval.votes)}"
    if approval.state == "denied":
        return "failed", f"denied by {approval.votes[-1].user}: {approval.votes[-1].reason}"
    return ("cancelled", "") if withdraw else ("failed", "nobody approved it in time")
