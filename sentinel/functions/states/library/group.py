"""Groups and their members."""

from functools import partial

from sentinel.host.system.accounts import Id, group_info, manage, set_members
from sentinel.host.system.names import GroupName, UserNames
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, NotYet, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


@state(example="group.present auditors addusers=[alice]")
def present(
    ctx: Context,
    name: GroupName,
    gid: Id | None = None,
    system: bool = False,
    addusers: UserNames | None = None,
    delusers: UserNames | None = None,
    members: UserNames | None = None,
    non_unique: bool = False,
) -> Changes:
    """Ensure that a group exists. `members` names all members; `addusers` and `delusers` some."""
    host, group = ctx.host, ctx.host.group(name)
    if members is not None and (addusers or delusers):
        raise Invalid("members does not go with addusers or delusers")
    if both := set(addusers or ()) & set(delusers or ()):
        raise Invalid(f"{min(both)} is in both addusers and delusers")
    old = group.members if group else []
    listed = [*old, *(addusers or ())] if members is None else members
    wanted = [user for user in dict.fromkeys(listed) if user not in (delusers or ())]
    if missing := [user for user in wanted if user not in old and not host.account(user)]:
        raise NotYet(f"there is no user {', '.join(missing)}")
    new_gid = None if group and group.gid == gid else gid
    if new_gid is not None and not non_unique and (other := host.group(new_gid)):
        raise SentinelError(f"{other.name} has the gid {gid}", hint="non_unique allows sharing it")
    options = {"gid": new_gid, "non_unique": non_unique and new_gid is not None}

    def add() -> Data:
        manage(host, "groupadd", name, system=system, **options)
        return group_info(host, name)

    if not group:
        yield Change(f"add the group {name}", {"name": name}, add)
    elif new_gid is not None:
        renumber = partial(manage, host, "groupmod", name, **options)
        yield Change(f"give {name} the gid {gid}", {"gid": gid}, renumber)
    if set(wanted) != set(old):
        apply = partial(set_members, host, name, wanted)
        yield Change(f"set the members of {name}", {"members": wanted}, apply)


@state(example="group.absent games")
def absent(ctx: Context, name: GroupName) -> Changes:
    """Remove a group."""
    if ctx.host.group(name):
        remove = partial(manage, ctx.host, "groupdel", name)
        yield Change(f"remove the group {name}", {name: ""}, remove)
