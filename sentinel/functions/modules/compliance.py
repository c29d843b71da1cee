"""Checks a host, or an image in a folder, against a baseline of controls."""

from collections.abc import Callable
from typing import Any

import msgspec

from sentinel.functions.modules.state import Names
from sentinel.model.compliance import MAX_DETAIL, ComplianceReport, ControlResult, report_tag
from sentinel.model.errors import Invalid, Refused, SentinelError
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.context import Context
from sentinel.plugin.functions import Exited, function

_DEFAULT_BASELINE = ("hardening",)


def _use_root(ctx: Context, root: str | None) -> None:
    from sentinel.host.system.hardening.system_root import IMAGE

    if root and ctx.job.jid:
        # Programs in that folder would be run, and no role or policy could restrict them.
        raise Refused("a job cannot name a root", hint="use `sentinel call --local` on the host")
    if not (root := root or ctx.options.get("compliance_root")):
        return
    if not ctx.host.exists(f"{root}/etc/passwd"):
        raise Invalid(f"{root} is not a system's root: it has no etc/passwd")
    ctx.job_cache[IMAGE] = ctx.host.real_path(root)


def _as_return(results: list[ControlResult]) -> Exited:
    shown = {each.pop("control"): each for each in msgspec.to_builtins(results)}
    return Exited(shown, int(any(each.status in ("fail", "error") for each in results)))


def _report(ctx: Context, names: list[Any], assess: Callable[[], list[ControlResult]]) -> Exited:
    def send(results: list[ControlResult], *, complete: bool) -> None:
        baseline = ",".join(sorted(map(str, names)))[:200]
        report = ComplianceReport(baseline=baseline, results=results, complete=complete)
        ctx.send_event(report_tag(ctx.id), msgspec.to_builtins(report))

    try:
        results = assess()
    except Invalid as error:
        # Report the error, or a broken baseline would look like a host that never drifts.
        title, detail = "The baseline can be run", str(error)[:MAX_DETAIL]
        broken = ControlResult(control="baseline", title=title, status="error", detail=detail)
        send([broken], complete=False)
        raise
    send(results, complete=True)
    return _as_return(results)


@function("reads", proxies=("image",), example="compliance.check root=/srv/image")
def check(ctx: Context, mods: Names | None = None, root: AbsolutePath | None = None) -> Exited:
    """Return each control's result, without changing or reporting anything. Fail if one fails.

    `mods` are SLS files, by default `hardening`. `root` is a folder that holds an image.
    """
    from sentinel.functions.states.baseline import assess

    _use_root(ctx, root)
    return _as_return(assess(ctx, list(mods or _DEFAULT_BASELINE), enforce=False))


@function("reads", example="compliance.audit")
def audit(ctx: Context, mods: Names | None = None) -> Exited:
    """Check the controls, and report the results to the master."""
    from sentinel.functions.states.baseline import assess

    names = list(mods or _DEFAULT_BASELINE)

    def check_all() -> list[ControlResult]:
        _use_root(ctx, None)
        return assess(ctx, names, enforce=False)

    return _report(ctx, names, check_all)


@function("changes", idempotent=True, proxies=("image",), example="compliance.enforce")
def enforce(ctx: Context, mods: Names | None = None, root: AbsolutePath | None = None) -> Exited:
    """Correct the failed controls that are not waived, and report. During a pause, only audit."""
    from sentinel.functions.states.baseline import assess

    names = list(mods or _DEFAULT_BASELINE)
    _use_root(ctx, root)
    if root:
        return _as_return(assess(ctx, names, enforce=True))
    if mounted := ctx.options.get("compliance_root"):
        hint = "enforce from a minion on the host"
        raise Refused(f"this minion only audits {mounted}", hint=hint)

    def objection(control: str) -> str | None:
        """Ask the master before each correction, so that a pause stops a run under way."""
        try:
            limits = ctx.upstream.enforcement_limits()
        except SentinelError:
            return "the master did not answer"
        return held or limits.held or ("waived" if control in limits.waived else None)

    held = ctx.upstream.enforcement_limits().held
    return _report(ctx, names, lambda: assess(ctx, names, enforce=not held, objection=objection))
