"""Commands and scripts. Each run is a change, unless a requisite or a condition holds it back."""

import functools
import shlex
from collections.abc import Callable
from typing import Any

from sentinel.functions.states.library._wait import waiting_form
from sentinel.host.system import file_arguments as kinds
from sentinel.host.system.commands import (
    Environment,
    LogLevel,
    Program,
    Script,
    run_command,
    run_script,
)
from sentinel.host.system.file_sources import Content, find_source, render_source
from sentinel.host.system.file_tree import find_ownership, is_folder
from sentinel.model.errors import Invalid, Refused
from sentinel.model.kinds import AbsolutePath, Duration, ShellCommand
from sentinel.model.provenance import pieces_of
from sentinel.model.values import Data, parse_json, to_bytes
from sentinel.plugin.context import Context
from sentinel.plugin.host import Completed, TimedOut
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, Failed, NotYet, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


def _told_by(report: Data) -> Data:
    """A stateful command prints a JSON object, or ends with a line of `key=value` words."""
    output = report["stdout"]
    try:
        if output.lstrip().startswith("{"):
            told, rest = parse_json(output), ""
        else:
            rest, _, last = output.rpartition("\n")
            told = dict(word.split("=", 1) for word in shlex.split(last))
    except (Invalid, ValueError):
        raise Failed("a stateful command must print JSON or key=value words", report) from None
    changed = str(told.get("changed", "no")).lower()
    if changed not in ("yes", "true", "1", "no", "false", "0"):
        raise Failed("a stateful command must say changed=yes or changed=no", report)
    return {**report, **told, "stdout": rest} if changed in ("yes", "true", "1") else {}


def _plan(
    ctx: Context,
    name: str,
    start: Callable[..., Completed],
    *,
    stateful: bool,
    hide_output: bool,
    ignore_timeout: bool = False,
    success_stdout: list[str] | None,
    success_stderr: list[str] | None,
    **options: Any,
) -> Changes:
    find_ownership(ctx.host, options["runas"], options.get("group"), None)
    if options["cwd"] and not is_folder(ctx.host, options["cwd"]):
        raise NotYet(f"the folder {options['cwd']} does not exist")

    def apply() -> Data:
        try:
            done = start(**options)
        except TimedOut as error:
            if ignore_timeout:
                return {"retcode": 1, "stdout": error.message, "stderr": ""}
            raise
        signs = ((success_stdout, done.stdout), (success_stderr, done.stderr))
        if any(text in output for texts, output in signs for text in texts or ()):
            done = done._replace(retcode=0)
        hidden = {"stdout": "", "stderr": ""} if hide_output else {}
        try:
            if done.retcode:
                raise Failed(f"it exited with {done.retcode}", done._asdict())
            report = _told_by(done._asdict()) if stateful else done._asdict()
        except Failed as error:
            error.shown.update(hidden)
            raise
        return report and report | hidden

    yield Change(f'run "{name}"', {"cmd": name}, apply)


@state(example="cmd.run 'make install' cwd=/srv/app", watches=True)
def run(
    ctx: Context,
    name: ShellCommand,
    cwd: AbsolutePath | None = None,
    runas: str | None = None,
    group: str | None = None,
    shell: Program | None = None,
    env: Environment | None = None,
    prepend_path: Program | None = None,
    stdin: str | None = None,
    umask: kinds.Mode | None = None,
    stateful: bool = False,
    output_loglevel: LogLevel | None = None,
    hide_output: bool = False,
    use_vt: kinds.Off = False,
    timeout: Duration | None = None,
    ignore_timeout: bool = False,
    python_shell: bool = True,
    bg: bool = False,
    success_retcodes: list[int] | None = None,
    success_stdout: list[str] | None = None,
    success_stderr: list[str] | None = None,
) -> Changes:
    """Run a command. Output is never logged, whatever `output_loglevel` says.

    A `stateful` command tells whether it changed anything, with a last line of `changed=yes`.
    """
    return _plan(
        ctx,
        name,
        functools.partial(run_command, ctx.host, name),
        cwd=cwd,
        runas=runas,
        group=group,
        shell=shell,
        env=env,
        prepend_path=prepend_path,
        stdin=stdin,
        umask=umask,
        stateful=stateful,
        hide_output=hide_output,
        timeout=timeout,
        ignore_timeout=ignore_timeout,
        python_shell=python_shell,
        bg=bg,
        success_retcodes=success_retcodes,
        success_stdout=success_stdout,
        success_stderr=success_stderr,
    )


@state(example="cmd.script salt://scripts/setup.sh args=--quick", watches=True)
def script(
    ctx: Context,
    name: ShellCommand,
    source: Script | None = None,
    args: ShellCommand | None = None,
    template: kinds.Template = False,
    cwd: AbsolutePath | None = None,
    runas: str | None = None,
    shell: Program | None = None,
    env: Environment | None = None,
    stdin: str | None = None,
    umask: kinds.Mode | None = None,
    stateful: bool = False,
    timeout: Duration | None = None,
    output_loglevel: LogLevel | None = None,
    hide_output: bool = False,
    use_vt: kinds.Off = False,
    defaults: kinds.Variables | None = None,
    context: kinds.Variables | None = None,
    success_retcodes: list[int] | None = None,
    success_stdout: list[str] | None = None,
    success_stderr: list[str] | None = None,
) -> Changes:
    """Fetch a script and run it. Output is never logged, whatever `output_loglevel` says.

    The name's first word is the default for `source`, and its other words for `args`.
    """
    first, _, rest = name.partition(" ")
    opening = pieces_of(name)[0]
    if not source and (opening.source != "operator" or not opening.text.startswith(first)):
        raise Refused("an event may not choose the script")
    content = find_source(ctx, source or first)
    if template:
        content = Content.of(to_bytes(render_source(ctx, content, {}, defaults, context)))
    return _plan(
        ctx,
        name,
        functools.partial(run_script, ctx, content, rest if args is None else args),
        cwd=cwd,
        runas=runas,
        shell=shell,
        env=env,
        stdin=stdin,
        umask=umask,
        stateful=stateful,
        hide_output=hide_output,
        timeout=timeout,
        success_retcodes=success_retcodes,
        success_stdout=success_stdout,
        success_stderr=success_stderr,
    )


wait = waiting_form(run, "wait", example="cmd.wait 'systemctl daemon-reload'")
wait_script = waiting_form(script, "wait_script", example="cmd.wait_script salt://reload.sh")
