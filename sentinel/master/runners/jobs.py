"""What became of a job."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from sentinel.control.jobs import history, outbox
from sentinel.core.targeting import glob_matcher, listed_names
from sentinel.master.runners._context import RunnerContext
from sentinel.model.errors import Invalid, NoAnswer
from sentinel.model.jobs import Job
from sentinel.model.kinds import Kind, Pattern, between
from sentinel.model.names import parse_job_id
from sentinel.model.units import parse_instant
from sentinel.model.values import Data
from sentinel.orchestrate import runs
from sentinel.plugin.functions import function

JobId = Annotated[str, Kind("job id", parse_job_id)]
Instant = Annotated[float, Kind("a date and time", parse_instant)]


def _find(ctx: RunnerContext, jid: str) -> Job:
    if not (job := outbox.find(ctx.db, jid)):
        raise NoAnswer(f"there is no job {jid}", hint="jobs are kept for keep_jobs_seconds")
    return job


@function("reads", secret_return=True, example="jobs.list_job 20260102030405678901")
def list_job(ctx: RunnerContext, jid: JobId) -> Data:
    """Show a job, and per minion whether it is queued, delivered, expired or has returned."""
    _find(ctx, jid)
    states = outbox.states(ctx.db, jid)
    masked = history.is_masked_for(ctx.db, jid, ctx.job.asker, ctx.submitter.authorizer)
    returns = outbox.returns(ctx.db, jid, states, masked=masked)
    return {
        "jid": jid,
        **history.describe(ctx.db, [jid], masked=masked).get(jid, {}),
        "Minions": list(states),
        "Status": states,
        "Result": {
            minion: {field: data[field] for field in ("return", "retcode", "success")}
            for minion, data in returns.items()
        },
    }


@function("reads", secret_return=True, example="jobs.lookup_jid 20260102030405678901")
def lookup_jid(ctx: RunnerContext, jid: JobId) -> Data:
    """Show what each minion returned."""
    _find(ctx, jid)
    masked = history.is_masked_for(ctx.db, jid, ctx.job.asker, ctx.submitter.authorizer)
    returns = outbox.returns(ctx.db, jid, outbox.states(ctx.db, jid), masked=masked)
    return {minion: data["return"] for minion, data in returns.items()}


def _any_matches(patterns: str | None, value: object) -> bool:
    texts = value if isinstance(value, list) else [value]
    return patterns is None or any(
        glob_matcher(pattern)(str(text)) for pattern in listed_names(patterns) for text in texts
    )


@function("reads", example="jobs.list_jobs search_function='state.*'")
def list_jobs(
    ctx: RunnerContext,
    search_function: Pattern | None = None,
    search_target: Pattern | None = None,
    start_time: Instant | None = None,
    end_time: Instant | None = None,
    limit: Annotated[int, between(1, 10_000)] = 1000,
) -> Data:
    """List the newest jobs that are kept, oldest first. A search is globs with commas between."""

    def wanted() -> Iterator[tuple[str, Data]]:
        for jid, job in history.newest_first(ctx.db, start_time, end_time):
            named = _any_matches(search_function, job["Function"])
            if jid != ctx.job.jid and named and _any_matches(search_target, job["Target"]):
                yield jid, job

    return dict(reversed(list(islice(wanted(), limit))))


@function("reads", example="jobs.active")
def active(ctx: RunnerContext) -> Data:
    """List the jobs that a minion has yet to answer: who has it, who has not, and who is done."""
    jobs = history.describe(ctx.db, history.unanswered(ctx.db))
    for jid, job in jobs.items():
        states = outbox.states(ctx.db, jid).items()
        job["Running"] = [{minion: state} for minion, state in states if state == "delivered"]
        job["Queued"] = [minion for minion, state in states if state == "queued"]
        job["Returned"] = [m for m, state in states if state not in (*outbox.OPEN, "expired")]
    return jobs


@function("changes", example="jobs.kill 20260102030405678901")
def kill(ctx: RunnerContext, jid: JobId) -> list[str]:
    """Stop a job on all its minions, also on those that are away. Returns their ids."""
    _find(ctx, jid)
    with ctx.db.transaction() as tx:
        if not outbox.is_open(tx, jid):
            raise NoAnswer(f"job {jid} has ended already")
        if not (minions := ctx.submitter.kill(tx, f"job:{ctx.job.jid}", ctx.job.cause, jid)):
            hint = f"use `sentinel playbook cancel {jid}`" if runs.exists(tx, jid) else None
            raise Invalid(f"job {jid} runs on the master, where it cannot be killed", hint=hint)
    return minions
