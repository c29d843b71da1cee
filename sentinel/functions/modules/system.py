"""Power, the clock and the host's name."""

from datetime import datetime
from typing import Annotated

from sentinel.host.system.names import matching
from sentinel.host.system.programs import run, write_lines
from sentinel.host.system.services import systemd_runs
from sentinel.model.kinds import between
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(resumes=True, proxies=("ssh",))

Minutes = Annotated[int, between(0, 7 * 24 * 60)]
HostName = Annotated[
    str, matching("host name", r"[A-Za-z0-9][A-Za-z0-9.-]{0,63}", "use letters, digits, . and -")
]


def _shut_down(ctx: Context, how: str, minutes: int | None) -> str:
    """No job resumes after this: the shutdown may kill the command, and that is no failure."""
    done = run(ctx.host, "shutdown", how, f"+{minutes}" if minutes else "now")
    return (done.stdout + done.stderr).strip()


@function("changes", resumes=False, example="system.reboot 5")
def reboot(ctx: Context, at_time: Minutes | None = None) -> str:
    """Restart the host, now or in some minutes."""
    return _shut_down(ctx, "-r", at_time)


@function("reads", example="system.boot_id")
def boot_id(ctx: Context) -> str:
    """Return an id that is new at each boot."""
    return ctx.host.read("/proc/sys/kernel/random/boot_id").decode().strip()


@function("changes", resumes=False, example="system.shutdown 5")
def shutdown(ctx: Context, at_time: Minutes | None = None) -> str:
    """Switch the host off, now or in some minutes."""
    return _shut_down(ctx, "-h", at_time)


@function("changes", resumes=False, example="system.poweroff")
def poweroff(ctx: Context) -> str:
    """Switch the host off now."""
    return _shut_down(ctx, "-P", None)


@function("changes", resumes=False, example="system.halt")
def halt(ctx: Context) -> str:
    """Stop the host now, and leave its power on."""
    return _shut_down(ctx, "-H", None)


@function("reads", example="system.get_system_date_time")
def get_system_date_time(ctx: Context) -> str:
    """Return the local date and time."""
    return datetime.now().strftime("%Y-%m-%d %H:%M:%S")


@function("reads", example="system.get_computer_name")
def get_computer_name(ctx: Context) -> str:
    """Return the host's name."""
    return run(ctx.host, "uname", "-n").stdout.strip()


@function("changes", idempotent=True, example="system.set_computer_name web1")
def set_computer_name(ctx: Context, hostname: HostName) -> bool:
    """Set the host's name, now and at boot. /etc/hosts is left as it is."""
    if systemd_runs(ctx.host):
        run(ctx.host, "hostnamectl", "set-hostname", hostname)
    else:
        run(ctx.host, "hostname", hostname)
        write_lines(ctx.host, "/etc/hostname", [hostname])
    return True
