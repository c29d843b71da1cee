"""Upgrades that can be taken back. One `id` ties the steps of a patch together."""

from typing import Annotated

from sentinel.host.system.names import PackageName, ServiceName, listed, matching
from sentinel.host.system.packages.actions import package_manager
from sentinel.host.system.packages.patches import Patch, must_not_restart
from sentinel.host.system.services import find_service
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import coerce
from sentinel.model.values import Data, traverse
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function

PatchId = Annotated[str, matching("id", r"\w[\w-]{0,99}", "use letters, digits, _ and -")]
PackageNames = Annotated[list[str], listed(PackageName, "package names")]


def _patch(ctx: Context, id: str) -> Patch:
    return Patch(package_manager(ctx), id)


def _services(ctx: Context, id: str) -> tuple[list[str], list[str]]:
    """Return the services to restart, and those that are left for a reboot."""
    found = _patch(ctx, id).load().services
    named = coerce(traverse(ctx.pillar, "patch:services") or [], list[ServiceName])
    chosen = sorted({*named, *(name for name in found if not must_not_restart(name))})
    return chosen, [name for name in found if name not in chosen]


@function("changes", idempotent=True, example="patch.record june packages=openssl")
def record(
    ctx: Context, id: PatchId, packages: PackageNames | None = None, irreversible: bool = False
) -> Data:
    """Note the installed versions, and return the `upgrades` of these packages that are on offer.

    With no packages, those are the security updates. It fails if an installed version could not
    be installed again, unless `irreversible`.
    """
    plan = _patch(ctx, id).record(packages or [], irreversible=irreversible)
    upgrades = {name: {"old": plan.versions[name], "new": new} for name, new in plan.wanted.items()}
    return {"upgrades": upgrades, "services": plan.services, "irreversible": plan.irreversible}


@function("changes", idempotent=True, example="patch.upgrade june")
def upgrade(ctx: Context, id: PatchId) -> Data:
    """Make the recorded upgrades, and return the old and new version of all that changed."""
    return _patch(ctx, id).upgrade()


@function("changes", idempotent=True, example="patch.restart june")
def restart(ctx: Context, id: PatchId) -> Data:
    """Restart the services that ran those packages' files, and those in pillar's patch:services."""
    chosen, awaiting_reboot = _services(ctx, id)
    for name in chosen:
        ctx.call("service.restart", name)
    needs_reboot = bool(awaiting_reboot) or package_manager(ctx).needs_reboot()
    return {"restarted": chosen, "left": awaiting_reboot, "needs_reboot": needs_reboot}


@function("changes", idempotent=True, example="patch.verify june")
def verify(ctx: Context, id: PatchId) -> bool:
    """Fail unless those services run, and pillar's patch:check_command and check_url pass."""
    for name in _services(ctx, id)[0]:
        if not find_service(ctx.host, name).active():
            raise SentinelError(f"{name} is not running")
    if command := traverse(ctx.pillar, "patch:check_command"):
        done = ctx.call("cmd.run_all", command, redirect_stderr=True)
        if done["retcode"]:
            output = done["stdout"][-300:]
            raise SentinelError(f"check_command exited with {done['retcode']}: {output}")
    url = traverse(ctx.pillar, "patch:check_url")
    if url and (error := ctx.call("http.query", url, timeout=10).get("error")):
        raise SentinelError(f"check_url gave {error}")
    return True


@function("changes", idempotent=True, example="patch.restore june")
def restore(ctx: Context, id: PatchId) -> Data:
    """Put the packages back at their recorded versions, and remove what the upgrade added."""
    return _patch(ctx, id).restore()
