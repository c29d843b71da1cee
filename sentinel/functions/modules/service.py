"""Services, under systemd or SysV scripts."""

from sentinel.host.system.names import ServiceName
from sentinel.host.system.services import Unit, find_service, service_names, systemctl
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(resumes=True, proxies=("ssh", "image"))


def _control(ctx: Context, name: str, verb: str) -> bool:
    find_service(ctx.host, name).control(verb)
    return True


@function("changes", idempotent=True, example="service.start auditd")
def start(ctx: Context, name: ServiceName) -> bool:
    """Start a service."""
    return _control(ctx, name, "start")


@function("changes", idempotent=True, example="service.stop telnetd")
def stop(ctx: Context, name: ServiceName) -> bool:
    """Stop a service."""
    return _control(ctx, name, "stop")


@function("changes", example="service.restart ssh")
def restart(ctx: Context, name: ServiceName) -> bool:
    """Stop a service and start it again."""
    return _control(ctx, name, "restart")


@function("changes", idempotent=True, example="service.reload ssh")
def reload(ctx: Context, name: ServiceName) -> bool:
    """Have a service read its configuration again."""
    return _control(ctx, name, "reload")


@function("changes", example="service.force_reload ssh")
def force_reload(ctx: Context, name: ServiceName) -> bool:
    """Reload a service if it can do that, or else restart it."""
    return _control(ctx, name, "force-reload")


@function("changes", idempotent=True, example="service.systemctl_reload")
def systemctl_reload(ctx: Context) -> bool:
    """Have systemd read its unit files again."""
    systemctl(ctx.host, "daemon-reload")
    return True


@function("reads", example="service.status ssh")
def status(ctx: Context, name: ServiceName) -> bool:
    """Return whether a service is running."""
    return find_service(ctx.host, name).active()


@function("changes", idempotent=True, example="service.enable auditd")
def enable(ctx: Context, name: ServiceName) -> bool:
    """Have a service start at boot."""
    find_service(ctx.host, name).set_enabled(True)
    return True


@function("changes", idempotent=True, example="service.disable telnetd")
def disable(ctx: Context, name: ServiceName) -> bool:
    """Keep a service from starting at boot."""
    find_service(ctx.host, name).set_enabled(False)
    return True


@function("reads", example="service.enabled auditd")
def enabled(ctx: Context, name: ServiceName) -> bool:
    """Return whether a service starts at boot."""
    return find_service(ctx.host, name).enabled()


@function("reads", example="service.disabled telnetd")
def disabled(ctx: Context, name: ServiceName) -> bool:
    """Return whether a service stays off at boot."""
    return not find_service(ctx.host, name).enabled()


@function("reads", example="service.available auditd")
def available(ctx: Context, name: ServiceName) -> bool:
    """Return whether there is such a service."""
    return find_service(ctx.host, name).available()


@function("reads", example="service.missing telnetd")
def missing(ctx: Context, name: ServiceName) -> bool:
    """Return whether there is no such service."""
    return not find_service(ctx.host, name).available()


@function("reads", example="service.get_all")
def get_all(ctx: Context) -> list[str]:
    """Return the names of all units and scripts."""
    return service_names(ctx.host)


@function("changes", idempotent=True, example="service.mask telnetd")
def mask(ctx: Context, name: ServiceName, runtime: bool = False) -> bool:
    """Keep systemd from starting a unit at all; with `runtime`, until the next boot."""
    Unit(ctx.host, name).set_masked(True, runtime)
    return True


@function("changes", idempotent=True, example="service.unmask telnetd")
def unmask(ctx: Context, name: ServiceName, runtime: bool = False) -> bool:
    """Let systemd start a masked unit again."""
    Unit(ctx.host, name).set_masked(False, runtime)
    return True


@function("reads", example="service.masked telnetd")
def masked(ctx: Context, name: ServiceName, runtime: bool = False) -> bool:
    """Return whether a unit is masked."""
    return Unit(ctx.host, name).masked(runtime)
