"""Groups."""

from sentinel.host.system.accounts import Id, database, group_info, manage, memberships, set_members
from sentinel.host.system.names import GroupName, UserName, UserNames
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


@function("reads", example="group.info sudo")
def info(ctx: Context, name: GroupName) -> Data:
    """Return a group's id and members; nothing if there is no such group."""
    return group_info(ctx.host, name)


@function("reads", example="group.getent")
def getent(ctx: Context) -> list[Data]:
    """Return every group."""
    return [group_info(ctx.host, row[0]) for row in database(ctx.host, "group")]


@function("changes", example="group.add auditors")
def add(ctx: Context, name: GroupName, gid: Id | None = None, system: bool = False) -> bool:
    """Add a group."""
    manage(ctx.host, "groupadd", name, gid=gid, system=system)
    return True


@function("changes", example="group.delete auditors")
def delete(ctx: Context, name: GroupName) -> bool:
    """Delete a group."""
    manage(ctx.host, "groupdel", name)
    return True


@function("changes", idempotent=True, example="group.chgid auditors 4000")
def chgid(ctx: Context, name: GroupName, gid: Id) -> bool:
    """Change a group's id."""
    manage(ctx.host, "groupmod", name, gid=gid)
    return True


@function("changes", idempotent=True, example="group.adduser auditors alice")
def adduser(ctx: Context, name: GroupName, username: UserName) -> bool:
    """Put a user in a group."""
    manage(ctx.host, "gpasswd", name, add=username)
    return True


@function("changes", idempotent=True, example="group.deluser sudo mallory")
def deluser(ctx: Context, name: GroupName, username: UserName) -> bool:
    """Take a user out of a group."""
    if name in memberships(ctx.host, username) or not ctx.host.group(name):
        manage(ctx.host, "gpasswd", name, delete=username)
    return True


@function("changes", idempotent=True, example="group.members auditors alice,bob")
def members(ctx: Context, name: GroupName, members_list: UserNames) -> bool:
    """Set all the members of a group."""
    set_members(ctx.host, name, members_list)
    return True
