"""Commands and scripts. Each run is a change, unless a requisite or a condition holds it back."""

import functools
import shlex
from collections.abc import Callable

from sentinel.host.system import commands
from sentinel.host.system import file_arguments as kinds
from sentinel.host.system.file_sources import Content, find_source, render_source
from sentinel.host.system.file_tree import find_ownership, is_folder
from sentinel.model.errors import Invalid, Refused
from sentinel.model.kinds import AbsolutePath, Duration, ShellCommand
from sentinel.model.provenance import pieces_of
from sentinel.model.values import Data, parse_json, to_bytes
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.host import Completed, TimedOut
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, Failed, NotYet, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


class _Process(ArgumentGroup):
    cwd: AbsolutePath | None = None
    runas: str | None = None
    shell: commands.Program | None = None
    env: commands.Environment | None = None
    stdin: str | None = None
    umask: kinds.Mode | None = None
    timeout: Duration | None = None
    success_retcodes: list[int] | None = None


class _Output(ArgumentGroup):
    stateful: bool = False
    output_loglevel: commands.LogLevel | None = None
    hide_output: bool = False
    use_vt: kinds.Off = False
    success_stdout: list[str] | None = None
    success_stderr: list[str] | None = None


def _stateful_changes(report: Data) -> Data:
    """Read a stateful command's changes: a JSON object, or a last line of `key=value` words."""
    output = report["stdout"]
    try:
        if output.lstrip().startswith("{"):
            fields, rest = parse_json(output), ""
        else:
            rest, _, last = output.rpartition("\n")
            fields = dict(word.split("=", 1) for word in shlex.split(last))
    except (Invalid, ValueError):
        raise Failed("a stateful command must print JSON or key=value words", report) from None
    changed = str(fields.get("changed", "no")).lower()
    if changed not in ("yes", "true", "1", "no", "false", "0"):
        raise Failed("a stateful command must say changed=yes or changed=no", report)
    return {**report, **fields, "stdout": rest} if changed in ("yes", "true", "1") else {}


def _plan(
    ctx: Context, name: str, start: Callable[..., Completed], options: Data, output: _Output
) -> Changes:
    ignore_timeout = options.pop("ignore_timeout", False)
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
        signs = ((output.success_stdout, done.stdout), (output.success_stderr, done.stderr))
        if any(text in printed for texts, printed in signs for text in texts or ()):
            done = done._replace(retcode=0)
        hidden = {"stdout": "", "stderr": ""} if output.hide_output else {}
        try:
            if done.retcode:
                raise Failed(f"it exited with {done.retcode}", done._asdict())
            report = _stateful_changes(done._asdict()) if output.stateful else done._asdict()
        except Failed as error:
            error.shown.update(hidden)
            raise
        return report and report | hidden

    yield Change(f'run "{name}"', {"cmd": name}, apply)


@state(example="cmd.run 'make install' cwd=/srv/app", watches=True)
def run(
    ctx: Context,
    name: ShellCommand,
    group: str | None = None,
    prepend_path: commands.Program | None = None,
    ignore_timeout: bool = False,
    python_shell: bool = True,
    bg: bool = False,
    *,
    process: _Process,
    output: _Output,
) -> Changes:
    """Run a command. Output is never logged, whatever `output_loglevel` says.

    A `stateful` command tells whether it changed anything, with a last line of `changed=yes`.
    """
    options = process.as_keywords() | {"group": group, "prepend_path": prepend_path, "bg": bg}
    options |= {"python_shell": python_shell, "ignore_timeout": ignore_timeout}
    start = functools.partial(commands.run_command, ctx.host, name)
    return _plan(ctx, name, start, options, output)


@state(example="cmd.script salt://scripts/setup.sh args=--quick", watches=True)
def script(
    ctx: Context,
    name: ShellCommand,
    source: commands.Script | None = None,
    args: ShellCommand | None = None,
    template: kinds.Template = False,
    defaults: kinds.Variables | None = None,
    context: kinds.Variables | None = None,
    *,
    process: _Process,
    output: _Output,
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
    start = functools.partial(commands.run_script, ctx, content, rest if args is None else args)
    return _plan(ctx, name, start, process.as_keywords(), output)


wait = run.waiting_form("wait", example="cmd.wait 'systemctl daemon-reload'")
wait_script = script.waiting_form("wait_script", example="cmd.wait_script salt://reload.sh")
