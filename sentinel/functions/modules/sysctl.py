"""Kernel parameters."""

from sentinel.host.system import sysctl
from sentinel.host.system.programs import run, write_lines
from sentinel.host.system.sysctl import Parameter, Value
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


@function("reads", example="sysctl.get net.ipv4.ip_forward")
def get(ctx: Context, name: Parameter) -> str:
    """Return a kernel parameter's value."""
    return sysctl.current(ctx.host, name)


@function("reads", example="sysctl.show")
def show(ctx: Context) -> dict[str, str]:
    """Return every kernel parameter."""
    settings = (line.partition(" = ") for line in run(ctx.host, "sysctl", "-a").stdout.split("\n"))
    return {name: value for name, found, value in settings if found}


@function("changes", idempotent=True, example="sysctl.assign net.ipv4.tcp_syncookies 1")
def assign(ctx: Context, name: Parameter, value: Value) -> dict[str, str]:
    """Set a kernel parameter until the next boot."""
    sysctl.assign(ctx.host, name, value)
    return {name: str(value)}


@function("changes", idempotent=True, example="sysctl.persist net.ipv4.tcp_syncookies 1")
def persist(ctx: Context, name: Parameter, value: Value, config: AbsolutePath | None = None) -> str:
    """Set a kernel parameter now and at boot. Returns "Updated" or "Already set"."""
    path = config or sysctl.default_file(ctx.host)
    if differs := not sysctl.same(sysctl.current(ctx.host, name), value):
        sysctl.assign(ctx.host, name, value)
    if lines := sysctl.edited(ctx.host, path, name, value):
        write_lines(ctx.host, path, lines)
    return "Updated" if differs or lines else "Already set"
