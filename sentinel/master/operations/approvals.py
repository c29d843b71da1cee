"""Lists and decides the actions that wait for a person."""

import time
from collections.abc import Iterator

import msgspec

from sentinel.control.guards import approval_storms, approvals
from sentinel.control.guards.approval_storms import Storm, StormVote
from sentinel.control.guards.approvals import Approval, Vote
from sentinel.control.jobs import outbox
from sentinel.core.store.connection import Reader
from sentinel.master.operations.arguments import Limit, Listing, Position, Reason, Text
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, NoAnswer, Refused, require_unchanged
from sentinel.model.names import MASTER, Principal, new_id
from sentinel.model.values import Data, normalise

_DECIDED_SHOWN = 200
_PAGE = 500
#: A storm's entry shows the actions of this many of its newest approvals.
_EXAMPLES = 5
_HINT = "`sentinel approval list` shows them"


def with_actions(db: Reader, found: list[Approval]) -> list[Data]:
    jobs = outbox.find_each(db, (jid for approval in found for jid in approval.jobs))

    def view(approval: Approval) -> Data:
        actions = [
            {"jid": jid, "function": job.function, "minions": minions}
            | {"arg": job.args, "args": job.kwargs}
            for jid, minions in approval.jobs.items()
            if (job := jobs.get(jid))
        ]
        return {**approval.view(), "actions": actions, "storm": None}

    return [normalise(view(approval), -8) for approval in found]


def _storm_entry(db: Reader, storm: Storm) -> Data | None:
    """One entry in the shape of an approval. Its votes are those that cover all of the storm."""
    (count, actions), oldest = storm.size(db), storm.oldest(db, 0, 1)
    if not (oldest and (examples := with_actions(db, storm.newest(db, _EXAMPLES)))):
        return None
    first = oldest[0].view()
    voters = {vote["user"] for vote in first["votes"]}
    return examples[0] | {
        "votes": [vote for vote in examples[0]["votes"] if vote["user"] in voters],
        "id": storm.id,
        "cause": None,
        "run": None,
        "requested": first["requested"],
        "expires": first["expires"],
        "jobs": [],
        "actions": [action for each in examples for action in each["actions"]],
        "storm": {"approvals": count, "actions": actions},
    }


class ApprovalPage(Listing):
    #: Whether the approvals of each storm are one entry. Those entries lead the first page.
    storms: bool = False
    #: The id of a storm: list only the approvals in it.
    storm: Text | None = None
    limit: Limit = 200
    cursor: Position = 0


def page_of_approvals(
    services: Services, principal: Principal, args: ApprovalPage
) -> Iterator[Data]:
    db, entries = services.store, []
    if args.storm:
        found = approval_storms.get(db, args.storm).oldest(db, args.cursor, args.limit)
    else:
        storms = approval_storms.current(db) if args.storms else []
        entries = [] if args.cursor else [_storm_entry(db, storm) for storm in storms]
        found = approval_storms.outside(db, storms, args.cursor, args.limit)
    cursor = found[-1].seq if len(found) == args.limit else None
    if args.past and not cursor:
        found += approvals.decided(db, _DECIDED_SHOWN)
    yield {"items": [*filter(None, entries), *with_actions(db, found)], "next": cursor}


class Approvals(Listing):
    #: The id of a storm: list only the approvals in it.
    storm: Text | None = None


def list_approvals(services: Services, principal: Principal, args: Approvals) -> Iterator[Data]:
    """Every entry, with one for each storm. They are read and sent a page at a time."""
    query = ApprovalPage(args.past, storms=True, storm=args.storm)
    while True:
        (page,) = page_of_approvals(services, principal, query)
        yield from page["items"]
        if not page["next"]:
            return
        query.cursor = page["next"]


class Decide(msgspec.Struct):
    grants: bool
    #: Of approvals or of storms.
    ids: list[str] = []
    #: In place of `ids`: decide all pending approvals of this rule.
    rule: str | None = None
    reason: Reason = ""
    #: If set, fail unless exactly these jobs wait. One event can add more to an approval.
    if_jobs: set[str] | None = None
    #: Whether to reply with `progress` now and then, while a storm is being decided.
    progress: bool = False


def _chosen(db: Reader, args: Decide) -> tuple[list[Approval], list[Storm]]:
    if args.rule:
        storms = approval_storms.current(db)
        own = [storm for storm in storms if storm.rule == args.rule]
        return approval_storms.outside(db, storms, 0, _PAGE, args.rule), own
    ids = dict.fromkeys(args.ids)
    if len(ids) > _PAGE:
        raise Invalid(f"at most {_PAGE} ids are decided at once", hint="give a storm's id")
    storms = [approval_storms.get(db, id) for id in ids if approval_storms.is_id(id)]
    return [approvals.get(db, id) for id in ids if not approval_storms.is_id(id)], storms


def _minions_of(found: list[Approval]) -> set[str]:
    return {minion for each in found for minions in each.jobs.values() for minion in minions}


def _minions_in(db: Reader, storm: Storm) -> set[str]:
    minions, after = set[str](), 0
    while page := storm.oldest(db, after, _PAGE):
        minions, after = minions | _minions_of(page), page[-1].seq
    return minions


def _entry_to_vote_on(db: Reader, storm: Storm, vote: Vote) -> Data:
    if not (entry := _storm_entry(db, storm)):
        raise NoAnswer(f"no approval of {storm.id} is waiting any more", hint=_HINT)
    if vote.grants and any(each["user"] == vote.user for each in entry["votes"]):
        raise Refused(
            f"{vote.user} has granted {storm.id} already; it needs {entry['people']} people"
        )
    return entry


def decide(services: Services, principal: Principal, args: Decide) -> Iterator[Data | None]:
    """Grant or deny all of the approvals and storms, or none if one of them fails.

    A vote on a storm is stored first, and then applied in short transactions. If the caller leaves
    or this master stops, the leading master finishes that.
    """
    store, queue = services.store, services.submitter.approvals
    singles, storms = _chosen(store, args)
    if not (singles or storms):
        raise NoAnswer("no such approval is waiting", hint=_HINT)
    jobs = {jid for each in singles for jid in each.jobs}
    require_unchanged("what waits for this approval", args.if_jobs, jobs)
    # Outside the transaction, since a role's scope may need pillar.
    minions = _minions_of(singles).union(*(_minions_in(store, storm) for storm in storms))
    services.authorizer.require(principal, "act", minions - {MASTER})
    vote = Vote(principal.name, args.grants, args.reason, time.time())
    entries = [_entry_to_vote_on(store, storm, vote) for storm in storms]
    votes = [
        StormVote(new_id(), storm, vote, entry["storm"]["approvals"])
        for storm, entry in zip(storms, entries, strict=True)
    ]
    with store.transaction() as tx:
        singles = [approvals.get(tx, each.id) for each in singles]
        now_held = {jid for each in singles for jid in each.jobs}
        require_unchanged("what waits for this approval", jobs, now_held)
        for approval in singles:
            approval.add_vote(vote.user, grants=vote.grants, reason=vote.reason)
        queue.conclude(tx, singles)
        for each in votes:
            approval_storms.save_vote(tx, each)
    yield from with_actions(store, singles)
    for stored, entry in zip(votes, entries, strict=True):
        for progress in queue.apply_storm_vote(store, stored.id):
            counts = {"done": progress.voted, "total": progress.approvals}
            yield {"progress": counts} if args.progress else None
        yield _after_vote(entry, progress)


def _after_vote(entry: Data, done: StormVote) -> Data:
    state = "granted" if done.vote.grants else "denied"
    # Those left out had expired or been decided meanwhile, or this person had voted on them.
    counts = {"voted": done.voted, "left_out": done.approvals - done.voted}
    return entry | {
        "state": "pending" if done.still_pending or not done.voted else state,
        "votes": [*entry["votes"], done.vote.view()],
        "storm": entry["storm"] | counts,
    }
