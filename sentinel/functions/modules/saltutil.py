"""The minion's own jobs, and what it has from its master."""

import signal
from typing import Annotated

from sentinel.model.kinds import Kind
from sentinel.model.names import parse_job_id
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY)

JobId = Annotated[str, Kind("job id", parse_job_id)]


@function("reads", secret_return=True, example="saltutil.running")
def running(ctx: Context) -> list[Data]:
    """List the other jobs that this minion is running or has queued."""
    return [job for job in ctx.minion.open_jobs() if job["jid"] != ctx.job.jid]


@function("reads", secret_return=True, example="saltutil.find_job 20260102030405678901")
def find_job(ctx: Context, jid: JobId) -> Data:
    """Describe a job that is running or queued here; empty if it is neither."""
    return next((job for job in ctx.minion.open_jobs() if job["jid"] == jid), {})


def _stop(ctx: Context, jid: str, how: signal.Signals) -> str:
    return f"Job {jid} was stopped with {how.name}" if ctx.minion.stop_job(jid, how) else ""


# The effect `contains` keeps these from waiting behind the jobs that they are to stop.
@function(
    "contains", idempotent=True, never_held=True, example="saltutil.kill_job 20260102030405678901"
)
def kill_job(ctx: Context, jid: JobId) -> str:
    """Stop a job, with SIGKILL for its processes. The result is empty if there is no such job."""
    return _stop(ctx, jid, signal.SIGKILL)


@function("contains", idempotent=True, example="saltutil.term_job 20260102030405678901")
def term_job(ctx: Context, jid: JobId) -> str:
    """Stop a job, with SIGTERM for its processes. The result is empty if there is no such job."""
    return _stop(ctx, jid, signal.SIGTERM)


@function("changes", idempotent=True, policy="always", example="saltutil.refresh_pillar")
def refresh_pillar(
    ctx: Context, wait: bool = False, timeout: float = 30, clean_cache: bool = True
) -> bool:
    """Apply pillar's `beacons` and `schedule` now. Every job fetches the rest of pillar itself.

    It always waits and there is no cache, so Salt's arguments change nothing.
    """
    ctx.job_cache["pillar"] = pillar = ctx.upstream.pillar()
    try:
        ctx.minion.take_pillar_beacons(pillar)
    finally:
        ctx.minion.schedule.take_pillar(pillar)
    return True


@function("changes", idempotent=True, policy="always", example="saltutil.refresh_grains")
def refresh_grains(
    ctx: Context, refresh_pillar: bool = True, clean_pillar_cache: bool = False
) -> bool:
    """Give the master this minion's grains as they are now, and then refresh pillar."""
    ctx.job_cache.pop("grains", None)
    ctx.upstream.grains_changed()
    if refresh_pillar:
        ctx.call("saltutil.refresh_pillar")
    return True
