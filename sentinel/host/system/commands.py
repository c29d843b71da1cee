"""Shell commands and scripts, for the functions and the states of `cmd`."""

import os
import shlex
from typing import Annotated, Any, Literal

from sentinel.host.system.file_sources import Content
from sentinel.host.system.file_tree import find_ownership, is_folder, make_private_folder
from sentinel.host.system.remote_hosts import identity, temporary_path, work_folder
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Kind, coerce
from sentinel.plugin.context import Context
from sentinel.plugin.host import Completed, Host, RemoteHost


def _parse_environment(value: Any) -> dict[str, str]:
    """Accept a mapping, or Salt's list of mappings."""
    parts = coerce(value, list[dict[str, str]])
    return {name: text for part in parts for name, text in part.items()}


Environment = Annotated[dict[str, str], Kind("a mapping", _parse_environment, "environment")]
#: These choose what is run, so an event may not supply them.
Program = Annotated[str, Kind("path", use="fixed")]
Script = Annotated[str, Kind("URL or absolute path", use="fixed")]
LogLevel = Literal["all", "garbage", "trace", "debug", "info", "warning", "error", "quiet"]


def _words(command: str) -> list[str]:
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        raise Invalid("the command is empty, or a quote in it is not closed") from None
    return [program, *arguments]


def run_command(
    host: Host,
    command: str,
    *,
    shell: str | None = None,
    python_shell: bool = True,
    cwd: str | None = None,
    runas: str | None = None,
    env: dict[str, str] | None = None,
    prepend_path: str | None = None,
    success_retcodes: list[int] | None = None,
    merge: bool = False,
    bg: bool = False,
    **options: Any,
) -> Completed:
    """Run a command, by default in its user's home. A code in `success_retcodes` becomes 0."""
    if python_shell:
        argv = [shell or ("/bin/bash" if host.exists("/bin/bash") else "/bin/sh"), "-c", command]
    else:
        argv = _words(command)
    if bg:
        if options.get("timeout") or options.get("stdin"):
            raise Invalid("a command in the background takes neither timeout nor stdin")
        argv = ["/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh", *argv]
    if not cwd:
        account = host.account(runas or identity(host).uid)
        cwd = account.home if account and is_folder(host, account.home) else "/"
    if prepend_path:
        search = (env or {}).get("PATH") or identity(host).search_path
        env = {**(env or {}), "PATH": f"{prepend_path}:{search}"}
    done = host.run(argv, cwd=cwd, env=env, user=runas, merge_stderr=merge, **options)
    retcode = 0 if done.retcode in (success_retcodes or ()) else done.retcode
    return Completed(done.pid, retcode, done.stdout.rstrip(), done.stderr.rstrip())


def run_script(ctx: Context, script: Content, args: str | None, **options: Any) -> Completed:
    """Run a private copy of a script, and remove it."""
    import tempfile

    if runas := options.get("runas"):
        folder = "/tmp" if isinstance(ctx.host, RemoteHost) else tempfile.gettempdir()
    else:
        # Hardened hosts run nothing from /tmp.
        make_private_folder(ctx.host, folder := work_folder(ctx))
    suffix = ctx.checkpoint("script", lambda: os.urandom(8).hex())
    path = temporary_path(ctx.host, f"{folder}/sentinel-script-{suffix}")
    ctx.host.write(path, script.chunks(), find_ownership(ctx.host, runas, None, 0o700))
    try:
        return run_command(ctx.host, f"{shlex.quote(path)} {args or ''}", **options)
    finally:
        if ctx.host.exists(path):
            ctx.host.remove(path)
