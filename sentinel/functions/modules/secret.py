"""Secrets from the master's back ends. Their values are masked in whatever is returned."""

from typing import Annotated, Any

from sentinel.core.secrets.backend import FETCHED, SecretName
from sentinel.host.system.secret_injection import fetch, in_files
from sentinel.model.kinds import AbsolutePath, Duration, Kind, ShellCommand, coerce
from sentinel.plugin.context import Context
from sentinel.plugin.functions import Exited, function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))

ByVariable = Annotated[
    dict[str, str], Kind("secrets by variable", lambda v: coerce(v, dict[str, SecretName]), "fixed")
]


@function("reads", in_pillar=True, secret_return=True, example="secret.get vault:app/db#password")
def get(ctx: Context, name: SecretName) -> Any:
    """Return a secret to a template. It fails if the secret is missing or empty."""
    if isinstance(value := ctx.upstream.secret(name), str):
        ctx.job_cache.setdefault(FETCHED, {})[name] = value.strip()
    return value


@function("changes", example="secret.run ./migrate env='{PGPASSWORD: \"vault:app/db#password\"}'")
def run(
    ctx: Context,
    cmd: ShellCommand,
    env: ByVariable | None = None,
    files: ByVariable | None = None,
    cwd: AbsolutePath | None = None,
    runas: str | None = None,
    timeout: Duration | None = None,
) -> Exited:
    """Run a command with secrets, and return what `cmd.run_all` would.

    A variable in `env` holds its secret. One in `files` holds the path of a file in memory,
    which is removed when the command ends.
    """
    values = {variable: fetch(ctx, name) for variable, name in (env or {}).items()}
    contents = {variable: fetch(ctx, name) for variable, name in (files or {}).items()}
    with in_files(ctx.host, contents, runas) as paths:
        options = {"cwd": cwd, "runas": runas, "timeout": timeout}
        done = ctx.call("cmd.run_all", cmd, env=values | paths, **options)
    return Exited(done, done["retcode"])
