"""Kernel parameters."""

from functools import partial

from sentinel.host.system import sysctl
from sentinel.host.system.programs import write_lines
from sentinel.host.system.sysctl import Parameter, Value
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.context import Context
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


@state(example="sysctl.present net.ipv4.tcp_syncookies value=1")
def present(
    ctx: Context, name: Parameter, value: Value, config: AbsolutePath | None = None
) -> Changes:
    """Keep a kernel parameter set, now and at boot."""
    host, shown = ctx.host, {name: value}
    # The kernel goes first, so that a value that it refuses is not saved.
    if not host.is_image and not sysctl.same(sysctl.current(host, name), value):
        yield Change(f"set {name} to {value}", shown, partial(sysctl.assign, host, name, value))
    path = config or sysctl.default_file(host)
    if lines := sysctl.edited(host, path, name, value):
        yield Change(f"save {name} in {path}", shown, partial(write_lines, host, path, lines))
