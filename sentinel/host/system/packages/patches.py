"""Upgrades packages on one host, and records how to take that back."""

import contextlib
import re
import time
from collections.abc import Collection, Iterator

import msgspec

from sentinel.host.system.packages.manager import Options, PackageManager, differences
from sentinel.host.system.packages.specs import newer_versions
from sentinel.host.system.programs import files_in, make_folders
from sentinel.host.system.services import find_service, systemd_runs
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data
from sentinel.plugin.host import Host, Ownership

_KEPT_SECONDS = 90 * 86400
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


def _services_using(host: Host, files: Collection[str]) -> set[str]:
    """Return the running services. Without systemd, only a package's own init scripts are found."""
    if systemd_runs(host):
        return set(_units_using(host, files))
    scripts = (re.fullmatch(r"/etc(?:/rc\.d)?/init\.d/([\w.-]+)", path) for path in files)
    return {found[1] for found in scripts if found and find_service(host, found[1]).active()}


class Record(msgspec.Struct, kw_only=True):
    """What a patch stores about the host before it upgrades anything."""

    #: The version of every package, since an upgrade may change others too.
    versions: dict[str, str]
    wanted: dict[str, str]
    #: The services that ran the files of those packages.
    services: list[str]
    #: Package files, for versions that no repository offers any more.
    copies: dict[str, str] = {}
    irreversible: list[str] = []
    #: The packages that the upgrade changed; None while it is under way.
    changed: list[str] | None = []


class Patch:
    """The steps of one patch. Each reads and updates its record on disk."""

    def __init__(self, manager: PackageManager, id: str) -> None:
        self._manager, self._host, self._id = manager, manager.host, id
        self._patches_folder = str(manager.ctx.cache_dir / "patches")
        self._folder = f"{self._patches_folder}/{id}"
        self._file = f"{self._folder}/record.json"

    def load(self) -> Record:
        if not self._host.exists(self._file):
            raise SentinelError(f"there is no record {self._id}", hint="`patch.record` makes it")
        return msgspec.json.decode(self._host.read(self._file), type=Record)

    def _save(self, record: Record) -> None:
        self._host.write(self._file, [msgspec.json.encode(record)], Ownership(mode=0o600))

    def _remove_old_records(self) -> None:
        for folder in files_in(self._host, self._patches_folder):
            if (found := self._host.stat(folder)) and found.mtime < time.time() - _KEPT_SECONDS:
                self._host.remove(folder)

    def _find_upgrades(self, names: list[str]) -> dict[str, str]:
        """Return the upgrades to make. A patch installs nothing new, except as a dependency."""
        manager, installed = self._manager, self._manager.installed()
        present = [name for name in map(manager.plain_name, names) if name in installed]
        newer = newer_versions(manager, present, None) if names else manager.security_upgrades()
        return {name: version for name, version in newer.items() if name in installed}

    def record(self, names: list[str], *, irreversible: bool) -> Record:
        """Make the record, once. A later call returns the versions from before the upgrade."""
        if self._host.exists(self._file):
            return self.load()
        manager = self._manager
        self._remove_old_records()
        manager.refresh_lists(refresh=True)
        installed, wanted = manager.installed(), self._find_upgrades(names)
        affected = sorted({*wanted, *manager.also_upgraded(wanted)} & installed.keys())
        services = _services_using(self._host, manager.files(affected))
        record = Record(versions=installed, wanted=wanted, services=sorted(services))
        make_folders(self._host, self._folder, Ownership(mode=0o700))
        for name in affected:
            if manager.can_fetch(name, installed[name]):
                continue
            if copy := manager.repack(name, self._folder):
                record.copies[name] = copy
            else:
                record.irreversible.append(name)
        if record.irreversible and not irreversible:
            raise SentinelError(
                f"the upgrade could not be undone for {', '.join(record.irreversible[:10])}: "
                "no repository has the version that is installed",
                hint="under apt, install dpkg-repack; or accept it with irreversible=true",
            )
        self._save(record)
        return record

    def _changed_packages(self, record: Record) -> list[str]:
        if record.changed is not None:
            return record.changed
        return list(differences(record.versions, self._manager.installed()))

    @contextlib.contextmanager
    def _recording_changes(self, record: Record) -> Iterator[None]:
        earlier, before = self._changed_packages(record), self._manager.installed()
        record.changed = None
        self._save(record)
        try:
            yield
        finally:
            record.changed = sorted({*earlier, *differences(before, self._manager.installed())})
            self._save(record)

    def upgrade(self) -> Data:
        manager, record = self._manager, self.load()
        if record.changed is None:
            manager.repair()
        if record.wanted:
            with self._recording_changes(record):
                manager.upgrade_to(record.wanted)
        now = manager.installed()
        wanted = record.wanted.items()
        if behind := [name for name, new in wanted if new not in now.get(name, "").split(",")]:
            raise SentinelError(f"{', '.join(behind[:10])} did not reach the new version")
        return self._differences(record)

    def _differences(self, record: Record) -> Data:
        found = differences(record.versions, self._manager.installed())
        return {name: found[name] for name in self._changed_packages(record) if name in found}

    def restore(self) -> Data:
        manager, record = self._manager, self.load()
        record.changed = self._changed_packages(record)
        self._save(record)
        if not (changes := self._differences(record)):
            return {}
        manager.repair()
        to_reinstall: dict[str, str | None] = {}
        added = []
        for name, change in changes.items():
            old, new = (set(change[side].split(",")) - {""} for side in ("old", "new"))
            if old <= new:
                # A dependency, or a kernel beside the others.
                added += [f"{name}-{version}" for version in new - old] if old else [name]
            elif name in record.copies:
                to_reinstall[record.copies[name]] = None
            else:
                to_reinstall[name] = change["old"].split(",")[-1]
        if to_reinstall:
            manager.install(to_reinstall, Options(install_recommends=False))
        if added:
            manager.remove(added, purge=False)
        if stuck := self._differences(record):
            raise SentinelError(f"{', '.join(list(stuck)[:10])} did not return to the old version")
        return {name: {"old": each["new"], "new": each["old"]} for name, each in changes.items()}
