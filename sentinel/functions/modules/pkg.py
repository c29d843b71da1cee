"""Packages, through apt, dnf or yum."""

from functools import partial

from sentinel.host.system.names import PackageName, RepositoryName
from sentinel.host.system.packages import actions, apt_sources, specs, yum_repos
from sentinel.host.system.packages.actions import package_manager
from sentinel.host.system.packages.apt import Apt
from sentinel.host.system.packages.manager import Options
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


def _one_or_all(versions: dict[str, str]) -> str | dict[str, str]:
    return next(iter(versions.values())) if len(versions) == 1 else versions


@function("changes", idempotent=True, example="pkg.install auditd refresh=true")
def install(
    ctx: Context,
    name: str | None = None,
    refresh: bool = False,
    fromrepo: RepositoryName | None = None,
    skip_verify: bool = False,
    *,
    pkgs: specs.Packages | None = None,
    sources: specs.Sources | None = None,
    version: specs.Version | None = None,
    install_recommends: bool = True,
) -> Data:
    """Install packages, and return the old and new version of all that changed."""
    manager, options = package_manager(ctx), Options(fromrepo, install_recommends, skip_verify)
    named = sources is None or name or pkgs or version
    wanted = specs.wanted_versions(manager, name, version, pkgs) if named else {}
    manager.refresh_lists(refresh)

    def install_all() -> Data:
        changed = actions.install(manager, wanted, options)
        return changed | (actions.install_files(manager, sources, options) if sources else {})

    return actions.since_first_run(manager, install_all)


def _remove(ctx: Context, name: str | None, pkgs: specs.Packages | None, *, purge: bool) -> Data:
    manager = package_manager(ctx)
    wanted = specs.wanted_versions(manager, name, None, pkgs)
    return actions.since_first_run(manager, lambda: actions.remove(manager, wanted, purge))


@function("changes", idempotent=True, example="pkg.remove telnetd")
def remove(ctx: Context, name: str | None = None, pkgs: specs.Packages | None = None) -> Data:
    """Remove packages, and leave their configuration."""
    return _remove(ctx, name, pkgs, purge=False)


@function("changes", idempotent=True, example="pkg.purge telnetd")
def purge(ctx: Context, name: str | None = None, pkgs: specs.Packages | None = None) -> Data:
    """Remove packages, with their configuration."""
    return _remove(ctx, name, pkgs, purge=True)


@function("changes", idempotent=True, example="pkg.upgrade")
def upgrade(
    ctx: Context,
    refresh: bool = True,
    dist_upgrade: bool = False,
    *,
    fromrepo: RepositoryName | None = None,
) -> Data:
    """Upgrade every package. With `dist_upgrade`, apt may add and remove some, as dnf does."""
    manager = package_manager(ctx)
    manager.refresh_lists(refresh)
    upgrade_all = partial(manager.upgrade, dist_upgrade, fromrepo)
    return actions.since_first_run(manager, lambda: manager.tracking(upgrade_all))


@function("changes", idempotent=True, example="pkg.refresh_db")
def refresh_db(ctx: Context) -> Data:
    """Fetch the lists of packages. Under apt, return for each whether it was new."""
    return package_manager(ctx).refresh()


@function("reads", example="pkg.version openssl")
def version(ctx: Context, *names: PackageName) -> str | dict[str, str]:
    """Return the installed version, empty if there is none; for several names, a mapping."""
    manager = package_manager(ctx)
    installed = manager.installed()
    return _one_or_all({name: installed.get(manager.plain_name(name), "") for name in names})


@function("reads", example="pkg.latest_version openssl")
def latest_version(
    ctx: Context,
    *names: PackageName,
    refresh: bool | None = None,
    fromrepo: RepositoryName | None = None,
) -> str | dict[str, str]:
    """Return the version that an install would bring, empty if it would bring none."""
    manager = package_manager(ctx)
    manager.refresh_lists(refresh)
    newer = specs.newer_versions(manager, list(map(manager.plain_name, names)), fromrepo)
    return _one_or_all({name: newer.get(manager.plain_name(name), "") for name in names})


@function("reads", example="pkg.list_pkgs")
def list_pkgs(ctx: Context, versions_as_list: bool = False) -> Data:
    """Return the version of every installed package."""
    installed = package_manager(ctx).installed()
    return {name: text.split(",") if versions_as_list else text for name, text in installed.items()}


@function("reads", example="pkg.list_upgrades")
def list_upgrades(
    ctx: Context,
    refresh: bool = True,
    dist_upgrade: bool = True,
    *,
    fromrepo: RepositoryName | None = None,
) -> dict[str, str]:
    """Return the versions that an upgrade would bring."""
    manager = package_manager(ctx)
    manager.refresh_lists(refresh)
    return manager.upgrades(dist_upgrade, fromrepo)


@function("reads", example="pkg.version_cmp 1.0~rc1 1.0")
def version_cmp(ctx: Context, pkg1: str, pkg2: str) -> int:
    """Return -1, 0 or 1 as the first version is older than the second, the same, or newer."""
    return package_manager(ctx).compare(pkg1, pkg2)


def _set_held(ctx: Context, name: str | None, pkgs: list[str] | None, held: bool) -> Data:
    manager = package_manager(ctx)
    any_version = None if pkgs is None else dict.fromkeys(pkgs)
    names = list(specs.wanted_versions(manager, name, None, any_version))
    changed = actions.set_held(manager, names, held)
    comment = "It is held" if held else "It is not held"
    return {
        each: {"name": each, "result": True, "changes": changed.get(each, {}), "comment": comment}
        for each in names
    }


@function("changes", idempotent=True, example="pkg.hold openssl")
def hold(ctx: Context, name: str | None = None, pkgs: list[PackageName] | None = None) -> Data:
    """Keep packages at their version through upgrades."""
    return _set_held(ctx, name, pkgs, True)


@function("changes", idempotent=True, example="pkg.unhold openssl")
def unhold(ctx: Context, name: str | None = None, pkgs: list[PackageName] | None = None) -> Data:
    """Let held packages be upgraded again."""
    return _set_held(ctx, name, pkgs, False)


@function("reads", example="pkg.list_repos")
def list_repos(ctx: Context) -> Data:
    """Return the repositories: under apt by URI, under dnf by id."""
    if isinstance(package_manager(ctx), Apt):
        return apt_sources.repositories(ctx.host)
    sections = yum_repos.sections(ctx.host)
    return {name: {**found.settings(), "file": found.file} for name, found in sections.items()}
