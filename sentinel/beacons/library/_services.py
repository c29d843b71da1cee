"""Asks which services run, with as few commands as the host allows."""

from collections.abc import Collection

from sentinel.host.local import LocalHost
from sentinel.host.system.services import (
    Script,
    find_service,
    service_names,
    systemctl,
    systemd_runs,
)
from sentinel.model.errors import SentinelError


def running(names: Collection[str]) -> dict[str, bool]:
    host = LocalHost()
    if not (names and systemd_runs(host)):
        return {name: find_service(host, name).active() for name in names}
    answer = systemctl(host, "is-active", "--", *names, check=False)
    if len(states := answer.stdout.split()) != len(names):
        raise SentinelError(f"systemctl is-active failed: {answer.stderr.strip()[:200]}")
    pairs = zip(names, states, strict=True)
    return {name: state in ("active", "reloading", "refreshing") for name, state in pairs}


def daemons() -> set[str]:
    """Those that start at boot and run now. One that is started on demand may stop at will."""
    host = LocalHost()
    if systemd_runs(host):
        return _units("list-units", "running") & _units("list-unit-files", "enabled")
    scripts = (find_service(host, name) for name in service_names(host))
    return {s.name for s in scripts if isinstance(s, Script) and s.enabled() and s.active()}


def _units(verb: str, state: str) -> set[str]:
    flags = ("--type=service", f"--state={state}", "--no-legend", "--plain", "--full")
    rows = systemctl(LocalHost(), verb, *flags, check=False).stdout.splitlines()
    return {row.split()[0].removesuffix(".service") for row in rows if row}
