"""Changes to packages, as both functions and states make them."""

import contextlib
from collections.abc import Callable, Mapping

from sentinel.core.atomic_write import write_once
from sentinel.host.system.packages.apt import Apt
from sentinel.host.system.packages.dnf import Dnf
from sentinel.host.system.packages.manager import Options, PackageManager, differences
from sentinel.host.system.packages.specs import WantedVersions, choose_versions, satisfies
from sentinel.host.system.programs import make_folders
from sentinel.host.system.remote_hosts import work_folder
from sentinel.host.system.sources import fetch
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data, parse_json, to_json
from sentinel.plugin.context import Context
from sentinel.plugin.host import Ownership, RemoteHost


def package_manager(ctx: Context) -> PackageManager:
    family = ctx.grains["os_family"]
    if family not in ("Debian", "RedHat"):
        hint = "the Debian (apt) and RedHat (dnf, yum) families are supported"
        raise SentinelError(f"packages cannot be managed on {family}", hint=hint)
    return Apt(ctx) if family == "Debian" else Dnf(ctx)


def since_first_run(manager: PackageManager, act: Callable[[], Data]) -> Data:
    """Add to `act`'s report what the job changed before a power cut made it run again."""
    ctx = manager.ctx
    if not ctx.job.jid or isinstance(manager.host, RemoteHost):
        return act()
    record, before = ctx.cache_dir / "packages-before" / ctx.job.jid, manager.installed()
    ctx.checkpoint("repair", lambda: manager.repair() if record.exists() else None)
    # Removing a package must work on a full disk.
    with contextlib.suppress(OSError, SentinelError):
        before = parse_json(write_once(record, to_json(before).encode()))
    try:
        return act() | differences(before, manager.installed())
    finally:
        record.unlink(missing_ok=True)


def install(manager: PackageManager, wanted: WantedVersions, options: Options) -> Data:
    if not (chosen := choose_versions(manager, wanted, options.fromrepo)):
        return {}
    return manager.tracking(lambda: manager.install(chosen, options))


def install_files(manager: PackageManager, sources: Mapping[str, str], options: Options) -> Data:
    host, folder = manager.host, f"{work_folder(manager.ctx)}/packages"
    make_folders(host, folder, Ownership(mode=0o700))
    # apt and dnf recognise a package file by its suffix, which a source need not have.
    copies = {f"{folder}/{name}{manager.suffix}": source for name, source in sources.items()}
    try:
        for path, source in copies.items():
            host.write(path, host.chunks(fetch(manager.ctx, source)))
        return manager.tracking(lambda: manager.install(dict.fromkeys(copies), options))
    finally:
        for path in filter(host.exists, copies):
            host.remove(path)


def removable(manager: PackageManager, wanted: WantedVersions, purge: bool) -> dict[str, str]:
    """Return the installed version of each named package that the request matches."""
    installed = manager.installed() | (manager.leftovers() if purge else {})
    present = {name: installed[name] for name in wanted if name in installed}
    return {name: old for name, old in present.items() if satisfies(manager, old, wanted[name])}


def remove(manager: PackageManager, wanted: WantedVersions, purge: bool) -> Data:
    if not (installed := removable(manager, wanted, purge)):
        return {}
    changed = manager.tracking(lambda: manager.remove(list(installed), purge))
    return differences(installed, removable(manager, wanted, purge)) | changed


def set_held(manager: PackageManager, names: list[str], held: bool) -> Data:
    if missing := [name for name in names if held and name not in manager.installed()]:
        raise SentinelError(f"{', '.join(missing)} cannot be held: it is not installed")
    before = manager.held()
    if changing := [name for name in names if (name in before) != held]:
        manager.set_held(changing, held)
    return {name: hold_change(held) for name in changing}


def hold_change(held: bool) -> Data:
    return {"old": "install", "new": "hold"} if held else {"old": "hold", "new": "install"}
