"""Commands. These are the only functions that use a shell."""

from collections.abc import Callable
from typing import Any

from sentinel.host.system import commands
from sentinel.host.system.file_arguments import Mode, Template, Variables
from sentinel.host.system.file_sources import Content, find_source, render_source
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import AbsolutePath, Duration, ShellCommand
from sentinel.model.values import Data, to_bytes
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup, Exited, Function, function
from sentinel.plugin.host import Completed
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(resumes=True, proxies=("ssh", "image"))


class _Options(ArgumentGroup):
    group: str | None = None
    shell: commands.Program | None = None
    python_shell: bool = True
    env: commands.Environment | None = None
    umask: Mode | None = None
    timeout: Duration | None = None
    success_retcodes: list[int] | None = None


def _command(
    name: str, summary: str, pick: Callable[[Completed], Any], *, merged: bool = False
) -> Function:
    """Declare one of the `cmd.run` functions, which differ only in what they return."""

    def run(
        ctx: Context,
        cmd: ShellCommand,
        cwd: AbsolutePath | None = None,
        stdin: str | None = None,
        runas: str | None = None,
        *,
        prepend_path: commands.Program | None = None,
        bg: bool = False,
        redirect_stderr: bool = merged,
        ignore_retcode: bool = False,
        raise_err: bool = False,
        hide_output: bool = False,
        output_loglevel: commands.LogLevel | None = None,
        options: _Options,
    ) -> Exited:
        keywords: Data = dict(options.as_keywords(), cwd=cwd, stdin=stdin, runas=runas, bg=bg)
        done = commands.run_command(
            ctx.host, cmd, prepend_path=prepend_path, merge=redirect_stderr, **keywords
        )
        if hide_output:
            done = done._replace(stdout="", stderr="")
        if done.retcode and raise_err:
            output = done.stderr or done.stdout
            raise SentinelError(f"the command exited with {done.retcode}\n{output}".strip())
        return Exited(pick(done), 0 if ignore_retcode else done.retcode)

    run.__name__ = name
    run.__doc__ = (
        f"Run a command, and return {summary}.\n\n"
        "Output is cut at 1 MiB, and is never logged, whatever `output_loglevel` says."
    )
    return function("changes", example=f"cmd.{name} 'uptime -p' timeout=10s")(run)


run = _command("run", "its output and errors together", lambda done: done.stdout, merged=True)
shell = _command("shell", "what `cmd.run` would", lambda done: done.stdout, merged=True)
run_all = _command("run_all", "its pid, retcode, stdout and stderr", Completed._asdict)
run_stdout = _command("run_stdout", "its standard output", lambda done: done.stdout)
run_stderr = _command("run_stderr", "its standard error", lambda done: done.stderr)
retcode = _command("retcode", "its exit code", lambda done: done.retcode)


@function("changes", example="cmd.script salt://scripts/collect.sh args='--since 1h'")
def script(
    ctx: Context,
    source: commands.Script,
    args: ShellCommand | None = None,
    cwd: AbsolutePath | None = None,
    stdin: str | None = None,
    runas: str | None = None,
    *,
    template: Template = False,
    context: Variables | None = None,
    saltenv: commands.Program | None = None,
    options: _Options,
) -> Exited:
    """Fetch a script and run it; return its pid, retcode, stdout and stderr."""
    if saltenv:
        ctx = ctx.with_scope(ctx.scope._replace(saltenv=saltenv))
    content = find_source(ctx, source)
    if template:
        content = Content.of(to_bytes(render_source(ctx, content, {}, context)))
    keywords: Data = dict(options.as_keywords(), cwd=cwd, stdin=stdin, runas=runas)
    done = commands.run_script(ctx, content, args, **keywords)
    return Exited(done._asdict(), done.retcode)


@function("reads", example="cmd.which nft")
def which(ctx: Context, cmd: str) -> str | None:
    """Return a program's path, or nothing if it is not installed."""
    return ctx.host.which(cmd)


@function("reads", example="cmd.which_bin '[dnf, yum]'")
def which_bin(ctx: Context, cmds: list[str]) -> str | None:
    """Return the path of the first of these programs that is installed."""
    return next(filter(None, map(ctx.host.which, cmds)), None)


@function("reads", example="cmd.has_exec nft")
def has_exec(ctx: Context, cmd: str) -> bool:
    """Return whether a program is installed."""
    return ctx.host.which(cmd) is not None
