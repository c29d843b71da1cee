"""Finds the services that run the files of some packages."""

import contextlib
import re
from collections.abc import Collection, Iterator

from sentinel.host.system.services import find_service, systemd_runs
from sentinel.plugin.host import Host

#: Restarting these ends logins, containers, the network or this very job. They wait for a reboot.
_NEVER_RESTARTED = re.compile(
    r"sentinel.*|dbus.*|systemd-(logind|networkd)|(serial-)?getty@.*|user@.*|[gx]dm3?|lightdm|sddm"
    r"|NetworkManager|networking|ifup@.*|docker|containerd|libvirtd|auditd|rc-local|cloud-.*"
    r"|apt-daily.*|unattended-upgrades"
)


def must_not_restart(service: str) -> bool:
    return bool(_NEVER_RESTARTED.fullmatch(service))


def _without_usr(path: str) -> str:
    """Drop /usr, since a package may list under /lib what the kernel shows under /usr/lib."""
    return path.removeprefix("/usr")


def _units_using(host: Host, files: Collection[str]) -> Iterator[str]:
    paths = set(map(_without_usr, files))
    for pid in filter(str.isdigit, host.names_in("/proc")):
        with contextlib.suppress(OSError):
            groups = host.read(f"/proc/{pid}/cgroup").decode(errors="replace")
            unit = re.search(r":/system\.slice/(?:.+\.slice/)?([^/\n]+)\.service", groups)
            if not unit:
                continue
            maps = host.read(f"/proc/{pid}/maps").decode(errors="replace")
            used = {
                _without_usr(path) for path in re.findall(r"(?m) (/\S+)(?: \(deleted\))?$", maps)
            }
            unit_file = f"/lib/systemd/system/{re.sub('@.*', '@', unit[1])}.service"
            if used & paths or unit_file in paths:
                yield unit[1]


def services_using(host: Host, files: Collection[str]) -> set[str]:
    """Return the running services. Without systemd, only a package's own init scripts are found."""
    if systemd_runs(host):
        return set(_units_using(host, files))
    scripts = (re.fullmatch(r"/etc(?:/rc\.d)?/init\.d/([\w.-]+)", path) for path in files)
    return {found[1] for found in scripts if found and find_service(host, found[1]).active()}
