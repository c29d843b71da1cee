"""Lists and decides the actions that wait for a person."""

from collections.abc import Iterator

import msgspec

from sentinel.control.guards import approvals
from sentinel.control.jobs import outbox
from sentinel.core.store.connection import Reader
from sentinel.master.operations.arguments import Listing, Reason
from sentinel.master.services import Services
from sentinel.model.errors import NoAnswer, require_unchanged
from sentinel.model.names import MASTER, Principal
from sentinel.model.values import Data, normalise

_DECIDED_SHOWN = 200


def with_actions(db: Reader, approval: approvals.Approval) -> Data:
    jobs = ((outbox.find(db, jid), minions) for jid, minions in approval.jobs.items())
    actions = [
        {"jid": job.jid, "function": job.function, "minions": minions}
        | {"arg": job.args, "args": job.kwargs}
        for job, minions in jobs
        if job
    ]
    view: Data = normalise({**approval.view(), "actions": actions}, -8)
    return view


def list_approvals(services: Services, principal: Principal, args: Listing) -> Iterator[Data]:
    store = services.store
    decided = approvals.decided(store, _DECIDED_SHOWN) if args.past else []
    return (with_actions(store, each) for each in (*approvals.pending(store), *decided))


class Decide(msgspec.Struct):
    grants: bool
    ids: list[str] = []
    #: In place of `ids`: decide all pending approvals of this rule.
    rule: str | None = None
    reason: Reason = ""
    #: If set, fail unless exactly these jobs wait. One event can add more to an approval.
    if_jobs: set[str] | None = None


def decide(services: Services, principal: Principal, args: Decide) -> Iterator[Data]:
    """Grant or deny all of the approvals, or none if one of them fails."""
    with services.store.transaction() as tx:
        ids = [each.id for each in approvals.pending(tx, args.rule)] if args.rule else args.ids
        if not ids:
            raise NoAnswer(
                "no such approval is waiting", hint="`sentinel approval list` shows them"
            )
        jobs = {jid for id in ids for jid in approvals.get(tx, id).jobs}
        require_unchanged("what waits for this approval", args.if_jobs, jobs)
        held = (each for id in ids for each in approvals.get(tx, id).jobs.values())
        services.authorizer.require(principal, "act", set[str]().union(*held) - {MASTER})
        vote = services.submitter.approvals.vote
        voted = [vote(tx, id, principal.name, grants=args.grants, reason=args.reason) for id in ids]
    yield from (with_actions(services.store, approval) for approval in voted)
