"""Playbooks. The job that starts one returns when the run ends, even under another master."""

from typing import Annotated

from sentinel.core.secrets.patterns import mask_inputs
from sentinel.master.runners import _start_run
from sentinel.master.runners._context import RunnerContext
from sentinel.master.runners._start_run import PlaybookName
from sentinel.master.runners.jobs import JobId
from sentinel.model.errors import require_unchanged
from sentinel.model.kinds import Kind, between
from sentinel.model.values import Data
from sentinel.orchestrate import results, runs
from sentinel.plugin.functions import Exited, function

#: From the command line it comes as typed, since the playbook knows its type.
AsGiven = Annotated[str, Kind("an input", lambda value: value)]


@function("changes", idempotent=True, example="playbook.run contain-host minion=web1")
def run(ctx: RunnerContext, /, name: PlaybookName, **inputs: AsGiven) -> None:
    """Run a playbook, or a Salt orchestration with the inputs as pillar."""
    _start_run.start(ctx, [name], inputs)


@function("reads", secret_return=True, example="playbook.plan contain-host minion=web1")
def plan(ctx: RunnerContext, /, name: PlaybookName, **inputs: AsGiven) -> Exited:
    """Show what a run would do, and do nothing."""
    return _start_run.dry_run(ctx, [name], inputs)


@function("reads", example="playbook.show 20260102030405678901")
def show(ctx: RunnerContext, run: JobId) -> Data:
    """Show a run, and the state of each step."""
    runs.await_start(ctx.db, run)
    shown: Data = mask_inputs(results.view(runs.get(ctx.db, run)))
    return shown


@function("reads", example="playbook.list_runs")
def list_runs(ctx: RunnerContext, limit: Annotated[int, between(1, 1000)] = 20) -> list[Data]:
    """List the runs under way, and then the latest."""
    return [mask_inputs(results.summary(each)) for each in runs.latest(ctx.db, limit)]


@function("changes", idempotent=True, example="playbook.cancel 20260102030405678901")
def cancel(ctx: RunnerContext, run: JobId) -> bool:
    """Stop a run, and undo its steps. It fails if the run has ended."""
    runs.await_start(ctx.db, run)
    with ctx.db.transaction() as tx:
        runs.require_open(runs.get(tx, run))
        runs.cancel(tx, run)
    return True


@function("changes", idempotent=True, example="playbook.pause 20260102030405678901")
def pause(ctx: RunnerContext, run: JobId) -> bool:
    """Start no further step of a run, and no further member of a wave."""
    runs.await_start(ctx.db, run)
    with ctx.db.transaction() as tx:
        runs.set_paused(tx, runs.get(tx, run), True)
    return True


@function("changes", idempotent=True, example="playbook.resume 20260102030405678901")
def resume(ctx: RunnerContext, run: JobId, if_pauses: int | None = None) -> bool:
    """Let a paused run go on; with `if_pauses`, only if it has been paused that many times."""
    with ctx.db.transaction() as tx:
        found = runs.get(tx, run)
        require_unchanged(f"the pause of run {run}", if_pauses, found.pauses)
        runs.set_paused(tx, found, False)
    return True
