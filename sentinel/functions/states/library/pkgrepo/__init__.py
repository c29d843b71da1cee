"""Package repositories, for apt and for dnf or yum."""

from typing import Annotated, Any

from sentinel.functions.states.library.pkgrepo import _apt, _yum
from sentinel.host.system.names import OperatorLine
from sentinel.host.system.packages.actions import package_manager
from sentinel.host.system.packages.apt import Apt
from sentinel.host.system.packages.manager import PackageManager
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Kind, coerce
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


def _parse_switch(value: Any) -> bool:
    switch: bool = bool(int(value)) if value in (0, 1, "0", "1") else coerce(value, bool)
    return switch


Switch = Annotated[bool, Kind("true or false, or 1 or 0", _parse_switch)]


class _DnfSettings(ArgumentGroup):
    baseurl: OperatorLine | None = None
    mirrorlist: OperatorLine | None = None
    metalink: OperatorLine | None = None
    gpgkey: list[OperatorLine] | None = None
    repo_gpgcheck: Switch | None = None
    sslverify: Switch | None = None
    priority: int | None = None
    skip_if_unavailable: Switch | None = None
    module_hotfixes: Switch | None = None
    metadata_expire: OperatorLine | None = None
    exclude: OperatorLine | None = None
    includepkgs: OperatorLine | None = None


def _given(**arguments: Any) -> Data:
    return {key: value for key, value in arguments.items() if value is not None}


def _refuse(settings: ArgumentGroup, manager: str) -> None:
    if foreign := _given(**settings.as_keywords()):
        raise Invalid(
            f"{manager} has no use for {', '.join(foreign)}",
            hint="choose the arguments by grains['os_family']",
        )


def _then_refresh(manager: PackageManager, changes: Changes, refresh: bool) -> Changes:
    def apply() -> None:
        manager.repositories_changed()
        manager.refresh_lists(refresh)

    if planned := list(changes):
        yield from planned
        yield Change(f"{'fetch' if refresh else 'expire'} the lists of packages", {}, apply)


@state(example="pkgrepo.managed 'deb https://example.org/debian stable main'")
def managed(
    ctx: Context,
    name: OperatorLine,
    humanname: OperatorLine | None = None,
    enabled: Switch | None = None,
    disabled: Switch | None = None,
    gpgcheck: Switch | None = None,
    refresh: bool = True,
    *,
    for_apt: _apt.Settings,
    for_dnf: _DnfSettings,
) -> Changes:
    """Configure a package repository.

    For apt, `name` is a line of sources.list, and the arguments from `file` to `clean_file` apply.
    For dnf, `name` is the repository's id, and those from `baseurl` on apply.
    """
    if enabled is not None and disabled == enabled:
        raise Invalid("enabled and disabled contradict each other", hint="give only one")
    enabled = enabled if disabled is None else not disabled
    if isinstance(manager := package_manager(ctx), Apt):
        _refuse(for_dnf, "apt")
        if gpgcheck is False:
            raise Invalid("apt always checks signatures", hint="put [trusted=yes] in the line")
        changes = _apt.managed(ctx, name, humanname, enabled, for_apt)
    else:
        _refuse(for_apt, "dnf")
        common = _given(name=humanname, enabled=enabled, gpgcheck=gpgcheck)
        changes = _yum.managed(ctx.host, name, common | _given(**for_dnf.as_keywords()))
    return _then_refresh(manager, changes, refresh)


@state(example="pkgrepo.absent 'deb https://example.org/debian stable main'")
def absent(ctx: Context, name: OperatorLine) -> Changes:
    """Remove a repository. For apt, `name` is a line of sources.list; for dnf, it is an id."""
    manager = package_manager(ctx)
    remove = _apt.absent if isinstance(manager, Apt) else _yum.absent
    return _then_refresh(manager, remove(ctx.host, name), refresh=False)
