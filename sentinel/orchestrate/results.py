"""Presents a run: to its own templates, to its caller, and to people."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from sentinel.control.eventlog import log
from sentinel.control.jobs import outbox
from sentinel.core.store.connection import Reader
from sentinel.model.errors import Invalid
from sentinel.model.units import format_time
from sentinel.model.values import Data, normalise
from sentinel.orchestrate.definition.plan import Plan, Wave
from sentinel.orchestrate.runs import Member, Progress, Run, WaveProgress


def _member_view(plan: Wave, name: str, member: Member) -> Data:
    phase = member.route[0] if member.route else None
    action = plan.action(phase, member.index) if phase else None
    return {
        "name": name,
        "state": member.state,
        "batch": member.batch or None,
        "canary": member.canary,
        "groups": list(filter(None, member.groups)),
        "phase": phase,
        "action": action.name if action else None,
        "job": member.progress.jid,
        "held": member.progress.held,
        "failed": member.failed,
        "reason": member.reason,
    }


def _wave_view(plan: Wave, wave: WaveProgress) -> Data:
    members = wave.members
    return {
        "batch": wave.batch,
        "emergency": wave.pace.emergency,
        "waiting": wave.waiting,
        "halted": wave.halted,
        "failures": sum(member.failed for member in members.values()),
        "budget": wave.pace.budget(len(members)),
        "counts": dict(Counter(member.state for member in members.values())),
        "members": [_member_view(plan, name, member) for name, member in members.items()],
    }


def returns_of(db: Reader, progress: Progress) -> Data:
    """A step's returns by minion. They are read from the log, to keep the run's record small."""
    by_job = defaultdict(list)
    for minion, outcome in progress.outcomes.items():
        by_job[outcome.jid].append(minion)
    returns = {
        minion: data["return"]
        for jid, minions in by_job.items()
        for minion, data in outbox.returns(db, jid, minions).items()
    }
    return {minion: returns.get(minion) for minion in sorted(progress.outcomes)}


def _has_changes(value: Any) -> bool:
    """A state run reports its changes. Any other function is taken to have changed something."""
    is_report = isinstance(value, dict) and all("_|-" in key for key in value)
    return not is_report or any(isinstance(e, dict) and e.get("changes") for e in value.values())


def step_result(db: Reader, progress: Progress) -> Data:
    returns, outcomes = returns_of(db, progress), sorted(progress.outcomes.items())
    events = log.by_id(db, list(progress.events.values()))
    succeeded = [minion for minion, outcome in outcomes if outcome.status == "ok"]
    failed = [minion for minion, outcome in outcomes if outcome.status != "ok"]
    changed = any(_has_changes(returns[minion]) for minion in succeeded)
    if progress.wave:
        members = sorted(progress.wave.members.items())
        succeeded = [name for name, member in members if member.state == "updated"]
        failed, changed = [name for name, member in members if member.failed], bool(succeeded)
    return {
        "state": progress.state,
        "ok": progress.state == "ok",
        "reason": progress.reason,
        "changed": progress.state == "ok" and changed,
        "returns": returns,
        "result": next(iter(returns.values()), None),
        "succeeded": succeeded,
        "failed": failed,
        "event": events[-1].view() if events else None,
    }


def _progress_view(progress: Progress) -> Data:
    return {
        "state": progress.state,
        "reason": progress.reason,
        "attempts": progress.attempts,
        "held": progress.held,
        "approval": progress.approval,
        "started": progress.started and format_time(progress.started),
        "ended": progress.ended and format_time(progress.ended),
        "jobs": sorted(
            {each.jid for each in progress.outcomes.values()} | {progress.jid or ""} - {""}
        ),
        "minions": {minion: each.status for minion, each in sorted(progress.outcomes.items())},
    }


def summary(run: Run) -> Data:
    open_state = "cancelling" if run.cancelling else "paused" if run.paused else "running"
    return {
        "id": run.id,
        "playbook": run.name,
        "state": open_state if run.state == "running" else run.state,
        "reason": run.reason,
        "started": format_time(run.started),
        "ended": run.ended and format_time(run.ended),
        "cause": run.cause.event,
        "rule": run.cause.rule,
        "inputs": run.inputs,
        "pauses": run.pauses,
    }


def outline(plan: Plan) -> list[Data]:
    return [
        {
            "name": name,
            "does": step.describe(),
            "needs": list(step.needs),
            "undo": step.undo and {"does": step.undo.function},
        }
        for name, step in plan.items()
    ]


def catalogue(folder: Path, errors: list[Invalid]) -> Iterator[Data]:
    from sentinel.orchestrate.definition import playbook

    for name, path in playbook.playbook_files(folder).items():
        try:
            description, inputs, plan = playbook.load(path)
        except Invalid as error:
            errors.append(error)
            continue
        declared = {
            key: {**msgspec.to_builtins(each), "required": each.required}
            for key, each in inputs.items()
        }
        shown = {"description": description, "inputs": declared, "steps": outline(plan)}
        yield normalise({"playbook": name, **shown})


def view(run: Run) -> Data:
    steps = outline(plan := run.plan())
    for step in steps:
        progress, work = run.steps[step["name"]], plan[step["name"]].work
        step.update(_progress_view(progress))
        if isinstance(work, Wave) and progress.wave:
            step["wave"] = _wave_view(work, progress.wave)
        if undo := run.undos.get(step["name"]):
            step["undo"] = (step["undo"] or {"does": "wave"}) | _progress_view(undo)
    return {**summary(run), "steps": steps}


def salt_report(db: Reader, run: Run) -> Data:
    """The run's result in the shape that Salt's state.orchestrate returns."""
    report = {}
    for each in run.fixed:
        if each.name not in run.finished:
            continue
        progress = run.steps[each.name]
        result = step_result(db, progress)
        shows_returns = result["returns"] and (result["changed"] or not result["ok"])
        report[each.key] = {
            "name": each.key.split("_|-")[2],
            "result": progress.state in ("ok", "skipped"),
            "comment": progress.reason or "Done",
            "changes": {"ret": result["returns"]} if shows_returns else {},
            "__id__": each.key.split("_|-")[1],
            "__sls__": each.sls,
            "__run_num__": run.finished.index(each.name),
            "duration": round(((progress.ended or 0) - (progress.started or 0)) * 1000, 3),
        }
    retcode = 0 if run.state == "ok" else 1
    return {"data": {"master": report}, "outputter": "highstate", "retcode": retcode, "id": run.id}
