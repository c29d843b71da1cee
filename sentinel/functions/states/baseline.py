"""Runs a compliance baseline: checks each control, and perhaps corrects it and checks again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from sentinel.functions.states.engine import Outcome, StateRun
from sentinel.functions.states.library.hardening import SKIPPED
from sentinel.functions.states.plan import PlannedStep
from sentinel.functions.states.request import Request
from sentinel.functions.states.steps import Step
from sentinel.host.system.hardening.system_root import IMAGE
from sentinel.model.compliance import MAX_CONTROLS, MAX_DETAIL, ControlId, ControlResult, Status
from sentinel.model.errors import Invalid, SentinelError, brief, suggest
from sentinel.model.values import normalise
from sentinel.plugin.context import Context

#: Given a control, says why it must not be corrected just now.
Objection = Callable[[str], str | None]
_SHIPPED = frozenset(("sshd", "sysctl", "sudoers", "files", "accounts", "auditd"))
_BEST_FIRST: tuple[Status, ...] = ("skipped", "pass", "corrected", "fail", "error")


def _summary(outcome: Outcome) -> str:
    return "; ".join(line.removeprefix("Would ") for line in outcome.comment.splitlines())


def _validate(ctx: Context, plan: dict[Step, PlannedStep]) -> None:
    ids = {step.id for step, planned in plan.items() if planned.common.control}
    if not 0 < len(ids) <= MAX_CONTROLS:
        hint = "a state with the argument `control` is one"
        raise Invalid(f"a baseline has 1 to {MAX_CONTROLS} controls, not {len(ids)}", hint=hint)
    for step in plan:
        if IMAGE in ctx.job_cache and step.module != "hardening":
            hint = "run sentinel inside the image for other states"
            raise Invalid("only hardening states can take a root", hint=hint, at=step.at)
        try:
            if step.id in ids:
                msgspec.convert(step.id, ControlId)
        except msgspec.ValidationError:
            hint = "use up to 80 letters, digits, dots and dashes"
            problem = f"{brief(step.id)} is not a valid id for a control"
            raise Invalid(problem, hint=hint, at=step.at) from None
    # A misspelt exception would otherwise be enforced against.
    groups = {step.origin.sls.rpartition(".")[2] for step in plan}
    for key in map(str, ctx.pillar.get("hardening") or ()):
        is_elsewhere = key.partition("-")[0] in _SHIPPED - groups
        if key not in ids and groups & _SHIPPED and not is_elsewhere:
            raise Invalid(f"pillar's hardening: no control {brief(key)}", hint=suggest(key, ids))


class _Assessment(StateRun):
    """A state run that records a result for each control."""

    def __init__(
        self,
        ctx: Context,
        plan: dict[Step, PlannedStep],
        objection: Objection,
        results: dict[str, ControlResult],
    ) -> None:
        _validate(ctx, plan)
        super().__init__(ctx, plan, failhard=False)
        self._objection = objection
        self._results = results

    def _with_retries(self, step: Step) -> Outcome:
        if not (control := self._plan[step].common.control):
            return super()._with_retries(step)
        outcome, status, detail = self._assess(step)
        # A state with `names` is one control, and as bad as its worst part.
        earlier = self._results.get(step.id)
        if not earlier or _BEST_FIRST.index(status) > _BEST_FIRST.index(earlier.status):
            self._results[step.id] = ControlResult(
                control=step.id,
                title=control.title,
                covers=control.covers,
                status=status,
                detail=normalise(normalise(detail)[:MAX_DETAIL]),
            )
        return outcome

    def _assess(self, step: Step) -> tuple[Outcome, Status, str]:
        checked = self._attempt(step, test=True)
        if checked.result is False:
            return checked, "error", _summary(checked)
        if checked.result and checked.comment.startswith(SKIPPED):
            return checked, "skipped", checked.comment.removeprefix(SKIPPED)
        if checked.result:
            return checked, "pass", ""
        if why := self._objection(step.id):
            held = checked if self._ctx.scope.test else Outcome(False, why, {})
            return held, "fail", f"not enforced ({why}): {_summary(checked)}"
        if self._ctx.scope.test:
            return checked, "fail", _summary(checked)
        if not (applied := super()._with_retries(step)).result:
            return applied, "fail", _summary(applied if checked.changes else checked)
        if not (after := self._attempt(step, test=True)).result:
            return applied, "fail", f"still so after a correction: {_summary(after)}"
        return applied, "corrected", _summary(checked)


def assess(
    ctx: Context, names: list[Any], *, enforce: bool, objection: Objection = lambda _: None
) -> list[ControlResult]:
    results: dict[str, ControlResult] = {}
    # None leaves the minion's own `test: true` in force.
    request = Request(ctx, test=None if enforce else True)
    run = partial(_Assessment, objection=objection, results=results)
    exited = request.apply(lambda: request.load(names), run=run)
    if isinstance(exited.value, list):
        raise (Invalid if exited.status == "invalid" else SentinelError)("\n".join(exited.value))
    return list(results.values())
