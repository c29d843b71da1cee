"""Makes a run from a playbook or from Salt's orchestration files."""

from typing import Annotated

import msgspec

from sentinel.control.jobs import outbox
from sentinel.core.config.yamlfile import read_text
from sentinel.core.secrets.masking import refuse_secrets
from sentinel.master.reactor.actions import rule_context_for
from sentinel.master.runners._context import RunnerContext
from sentinel.model.errors import Invalid, Refused, brief, suggest, within
from sentinel.model.kinds import Kind
from sentinel.model.names import MASTER
from sentinel.model.values import Data
from sentinel.orchestrate import runs
from sentinel.orchestrate.definition.inputs import bind_inputs
from sentinel.orchestrate.definition.playbook import compile_playbook, playbook_files
from sentinel.orchestrate.preview import preview
from sentinel.orchestrate.run_transaction import ON_BEHALF
from sentinel.orchestrate.runs import Run
from sentinel.plugin.functions import Exited

MAX_OPEN_RUNS = 1000

PlaybookName = Annotated[str, Kind("playbook", use="fixed")]


def _prepare(ctx: RunnerContext, names: list[str], given: Data, saltenv: str) -> Run:
    job, files = ctx.job, playbook_files(ctx.config.paths.config)
    run = Run(id=job.jid, name=",".join(names), cause=job.cause, inputs=given)
    if job.asker:
        run.requester, run.roles = job.asker.name.removeprefix(ON_BEHALF), job.asker.roles
    if not (path := files.get(run.name)):
        from sentinel.master.runners._orchestration import read_orchestration, sls_exists

        for name in names:
            if not sls_exists(ctx, name, saltenv):
                hint = suggest(name, files) or "`sentinel playbook list` shows them"
                raise Invalid(f"there is no playbook or SLS file {brief(name)}", hint=hint)
        run.fixed = read_orchestration(ctx, names, given, saltenv)
        refuse_secrets(msgspec.to_builtins(run.fixed, enc_hook=str), f"the run of {run.name}")
        return run
    run.source, run.file = read_text(path), str(path)
    declared = compile_playbook(run.source, run.file).inputs
    with within(run.name):
        run.inputs = bind_inputs(declared, given)
    untrusted = given.keys() if "pillar" in job.from_event else job.from_event
    run.targets = [
        run.inputs[name]
        for name, each in declared.items()
        if each.type == "target" and name not in untrusted and run.inputs[name]
    ]
    return run


def dry_run(ctx: RunnerContext, names: list[str], given: Data, saltenv: str = "base") -> Exited:
    report = preview(ctx.db, ctx.submitter, _prepare(ctx, names, given, saltenv))
    return Exited(report, 0 if report["ok"] else 1)


def start(ctx: RunnerContext, names: list[str], given: Data, saltenv: str = "base") -> None:
    """Start a run. The job gets its return when the run ends."""
    job = ctx.job
    if runs.exists(ctx.db, job.jid):
        return
    if job.cause.depth > ctx.config.settings.reactor_max_depth:
        hint = "see whether a playbook runs itself, or raise reactor_max_depth"
        raise Refused(
            f"{job.cause.depth} actions in a row led here, so it may be a loop", hint=hint
        )
    run = _prepare(ctx, names, given, saltenv)
    context = rule_context_for(ctx.db, job.cause)
    run.age, run.evidence = context.age, context.evidence
    with ctx.db.transaction() as tx:
        if runs.count_open(tx) >= MAX_OPEN_RUNS:
            hint = "`sentinel playbook list` shows them"
            raise Refused(f"{MAX_OPEN_RUNS:,} runs are under way already", hint=hint)
        runs.begin(tx, run)
        outbox.mark_delivered(tx, [(job.jid, MASTER)])
