"""The minion's schedule. Changes are stored, and win over its settings and pillar."""

from typing import Annotated, Any

import yaml

from sentinel.model.errors import SentinelError
from sentinel.model.kinds import Kind, Name
from sentinel.model.units import format_time
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function

#: An event may not supply these: a stored job runs later, when its text is no longer marked.
_Option = Annotated[Any, Kind("an option of the job", use="fixed")]
_SPELLINGS = {"job_args": "args", "job_kwargs": "kwargs"}
_TIMING = ("seconds", "minutes", "hours", "days", "cron")


def _success(name: str, what: str, test: bool) -> Data:
    comment = f"Job {name} {'would be' if test else 'is'} {what}."
    return {"result": True, "comment": comment, "changes": {} if test else {name: what}}


def _rename_options(options: Data) -> Data:
    return {_SPELLINGS.get(key, key): value for key, value in options.items()}


@function("reads", example="schedule.list return_yaml=false")
def list_(ctx: Context, show_disabled: bool = True, return_yaml: bool = True) -> Data | str:
    """Show the scheduled jobs."""
    jobs = ctx.minion.schedule.jobs()
    shown = {name: job for name, job in jobs.items() if show_disabled or job["enabled"]}
    return yaml.safe_dump({"schedule": shown}) if return_yaml else shown


@function("changes", example="schedule.add disks function=disk.usage minutes=10")
def add(ctx: Context, /, name: Name, test: bool = False, **options: _Option) -> Data:
    """Add a job. Its arguments go in `job_args` and `job_kwargs`."""
    if name in ctx.minion.schedule.jobs():
        raise SentinelError(f"{name} is in the schedule already", hint="use schedule.modify")
    ctx.minion.schedule.put(name, _rename_options(options), test=test)
    return _success(name, "added", test)


@function("changes", idempotent=True, example="schedule.modify disks hours=1")
def modify(ctx: Context, /, name: Name, test: bool = False, **options: _Option) -> Data:
    """Change some of a job's options. A new interval or cron replaces the old one whole."""
    if (before := ctx.minion.schedule.jobs().get(name)) is None:
        raise SentinelError(f"there is no scheduled job {name}", hint="use schedule.add")
    replaced = _TIMING if options.keys() & _TIMING else ()
    after = {key: value for key, value in before.items() if key not in replaced}
    if (after := after | _rename_options(options)) == before:
        return {"result": True, "comment": f"Job {name} is as asked already.", "changes": {}}
    ctx.minion.schedule.put(name, after, test=test)
    return _success(name, "modified", test) | {"changes": {name: {"old": before, "new": after}}}


@function("changes", example="schedule.delete disks")
def delete(ctx: Context, name: Name, test: bool = False) -> Data:
    """Remove a job that schedule.add made, or the changes that schedule.modify made."""
    ctx.minion.schedule.delete(name, test=test)
    return _success(name, "removed", test)


@function("changes", idempotent=True, example="schedule.enable_job disks")
def enable_job(ctx: Context, name: Name, test: bool = False) -> Data:
    """Switch a job on, wherever it is defined."""
    ctx.minion.schedule.switch(name, True, test=test)
    return _success(name, "enabled", test)


@function("changes", idempotent=True, example="schedule.disable_job disks")
def disable_job(ctx: Context, name: Name, test: bool = False) -> Data:
    """Switch a job off, wherever it is defined. A run that has started goes on."""
    ctx.minion.schedule.switch(name, False, test=test)
    return _success(name, "disabled", test)


@function("changes", example="schedule.run_job disks")
def run_job(ctx: Context, name: Name, force: bool = False) -> Data:
    """Have the minion run a job now, or once its current run ends. `force` runs a disabled one."""
    ctx.minion.schedule.request_run(name, force=force)
    return {"result": True, "comment": f"Job {name} is about to run."}


@function("reads", example="schedule.show_next_fire_time disks")
def show_next_fire_time(ctx: Context, name: Name) -> Data:
    """Say when a job is next due; nothing if it is off, or the daemon has yet to see it."""
    due = ctx.minion.schedule.next_run(name)
    return {"result": True, "next_fire_time": due and format_time(due)}
