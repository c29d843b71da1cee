"""The one path by which a request becomes a job, whoever asks."""

import time
from collections.abc import Container, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sentinel.control.access.authorizer import Authorizer
from sentinel.control.access.roles import Call
from sentinel.control.eventlog import log
from sentinel.control.jobs import minion_started, outbox
from sentinel.control.jobs.approval_queue import ApprovalQueue, RuleContext
from sentinel.control.jobs.fleet import Fleet
from sentinel.core.jobs.validation import validated_job, validated_request
from sentinel.core.store.database import Transaction
from sentinel.core.targeting.escape import literal_target
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.events import NO_CAUSE, Cause
from sentinel.model.jobs import Job, Request, salt_arguments
from sentinel.model.names import MASTER, Principal, derive_id
from sentinel.model.values import check_size, normalise, to_json
from sentinel.plugin.registry import find_function

_INTERNAL_TTL = 86400


class Submitted(NamedTuple):
    jid: str
    minions: list[str]
    #: Targets that were not connected, and for which the job does not wait.
    skipped: list[str]


class Submitter:
    """Turns requests from users, rules and playbooks into jobs in the outbox."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.authorizer = Authorizer(
            fleet.settings, lambda target: fleet.resolve(target, "compound")
        )
        self.approvals = ApprovalQueue(fleet.settings, fleet.accepted, self._notify)

    def submit(
        self,
        tx: Transaction,
        principal: Principal,
        cause: Cause,
        request: Request,
        *,
        ttl: float,
        jid: str | None = None,
        connected: Container[str] | None = None,
        minions: list[str] | None = None,
        merge: bool = True,
        automatic: RuleContext | None = None,
        reason: str = "",
        tainted: Sequence[str] = (),
    ) -> Submitted:
        """Resolve, authorise, guard, audit and enqueue. It writes nothing if it raises.

        The job waits `ttl` seconds for its minions; with `connected`, only for those. `minions` are
        some or all of what `resolve` gave for this request. A caller that waits for its own returns
        must not let the job `merge` into another. A job with `automatic` may be held for approval.
        `tainted` names arguments that another master knows to come from an event.
        """
        function = find_function(request.client, request.function)
        minions = self.resolve(request) if minions is None else minions
        request, from_event = validated_request(function, request)
        from_event += tainted
        args, kwargs = normalise(request.args, -1), normalise(request.kwargs, -1)
        check_size("the job", len((arguments := to_json([args, kwargs])).encode()))
        call = Call(request.client, function, args, kwargs)
        self.authorizer.require_call(principal, call, minions)
        jid, requester = jid or _new_job_id(tx), None if request.client == "local" else principal
        job = Job(jid, request.client, function.name, args, kwargs, cause, from_event, requester)

        contains, rule = function.effect == "contains", cause.rule
        # A second request for the same block merges into the first. A second extension does not.
        merges = merge and contains and function.idempotent and rule
        dedup_keys = {m: derive_id(m, function.name, arguments) for m in minions if merges}
        open_jobs = {m: outbox.open_duplicate(tx, key) for m, key in dedup_keys.items()}
        hold = None
        if automatic and rule:
            unmerged = [minion for minion in minions if not open_jobs.get(minion)]
            hold = self.approvals.find_hold(tx, job, function, unmerged, automatic)
            ttl = self.approvals.ttl(rule, function, automatic, ttl)
        held = set(hold.minions if hold else ())
        for minion in held & dedup_keys.keys():
            # Another rule's request must not wait behind this one.
            dedup_keys[minion] = derive_id(dedup_keys[minion], str(rule))
            open_jobs[minion] = outbox.open_duplicate(tx, dedup_keys[minion])
        expires, entries, skipped = time.time() + ttl, [], []
        for minion in minions:
            if earlier := open_jobs.get(minion):
                _log_merge(tx, job, minion, earlier)
                continue
            state = "held" if minion in held else "queued"
            if connected is not None and minion != MASTER and minion not in connected:
                state = "expired"
                skipped.append(minion)
            rank = 0 if contains and minion != MASTER else 1
            entry = outbox.Entry(job.jid, minion, state, expires, rank, dedup_keys.get(minion))
            entries.append(entry)
        targets = [entry.minion for entry in entries]
        if entries:
            outbox.enqueue(tx, job, entries)
            _audit(tx, principal, request, job, targets, reason)
        if hold and (waiting := [minion for minion in targets if minion in held]):
            self.approvals.hold(tx, job, hold._replace(minions=waiting))
        if automatic and entries and not hold:
            self.approvals.forget_blocked_address(tx, job, function, automatic)
        if automatic and automatic.budgeted:
            self.approvals.charge(tx, job, function, [m for m in targets if m not in held])
        return Submitted(job.jid, targets, skipped)

    def adopt(
        self, tx: Transaction, principal: Principal, job: Job, request: Request, minion: str
    ) -> None:
        """Record and count a job that a minion's own rule has started. Nothing is sent."""
        _audit(tx, principal, request, job, [minion])
        minion_started.record_job(tx, job, minion)
        self.approvals.charge(tx, job, find_function(job.client, job.function), [minion])

    def record(
        self, tx: Transaction, principal: Principal, request: Request, hosts: list[str]
    ) -> Job:
        """Authorise, guard and audit a job that the caller runs itself. Nothing is queued."""
        function = find_function(request.client, request.function)
        job = validated_job(_new_job_id(tx), NO_CAUSE, request)
        check_size("the job", len(to_json([job.args, job.kwargs]).encode()))
        call = Call(job.client, function, job.args, job.kwargs)
        self.authorizer.require_call(principal, call, hosts)
        _audit(tx, principal, request, job, hosts)
        return job

    def _notify(self, tx: Transaction, cause: Cause, request: Request, jid: str) -> None:
        self.submit(tx, Principal.internal("master"), cause, request, ttl=_INTERNAL_TTL, jid=jid)

    def check(self, principal: Principal, request: Request) -> list[str]:
        """For a dry run: return the targets, or raise if the request would be refused."""
        function = find_function(request.client, request.function)
        job = validated_job("", NO_CAUSE, request)
        call = Call(job.client, function, job.args, job.kwargs)
        self.authorizer.require_call(principal, call, minions := self.resolve(request))
        return minions

    def kill(self, tx: Transaction, by: str, cause: Cause, jid: str) -> list[str]:
        """Stop a job on the minions that have yet to answer, including those that are offline."""
        states = outbox.states(tx, jid)
        minions = [m for m, state in states.items() if state in outbox.OPEN and m != MASTER]
        if minions:
            outbox.withdraw(tx, jid)
            # Sent to all of them, since one that is marked as queued may just have taken it.
            request = Request("local", "saltutil.kill_job", [jid], {}, minions, "list")
            kill_jid, principal = derive_id(jid, "kill", by), Principal.internal(by)
            self.submit(
                tx, principal, cause, request, ttl=_INTERNAL_TTL, jid=kill_jid, minions=minions
            )
        return minions

    def resolve(self, request: Request) -> list[str]:
        if request.client != "local":
            return [MASTER]
        target = literal_target(request.target or "", request.target_type)
        if minions := self.fleet.resolve(target, request.target_type):
            return [normalise(minion) for minion in minions]
        hint = "`sentinel key -L` lists the minions"
        raise NoAnswer(f"no accepted minion matches {brief(request.target)}", hint=hint)


def _log_merge(tx: Transaction, job: Job, minion: str, earlier: str) -> None:
    tag = f"sentinel/job/{job.jid}/merged/{minion}"
    data = {"id": minion, "jid": job.jid, "into": earlier, "rule": job.cause.rule}
    log.emit(tx, tag, data, job.cause, id=derive_id(tag))


def _new_job_id(tx: Transaction) -> str:
    """A new job id in Salt's form: the time, to the microsecond."""
    while outbox.find(tx, jid := datetime.now(UTC).strftime("%Y%m%d%H%M%S%f")):
        pass
    return jid


def _audit(
    tx: Transaction,
    principal: Principal,
    request: Request,
    job: Job,
    minions: list[str],
    reason: str = "",
) -> None:
    tag = f"sentinel/job/{job.jid}/new"
    data = {
        "jid": job.jid,
        "client": job.client,
        "fun": job.function,
        "arg": salt_arguments(job),
        "tgt": normalise(request.target),
        "tgt_type": request.target_type,
        "minions": minions,
        "user": principal.name,
        "rule": job.cause.rule,
        "from_event": job.from_event,
        **({"reason": reason} if reason else {}),
    }
    log.emit(tx, tag, data, job.cause, id=derive_id(tag))
