"""User accounts."""

from sentinel.host.system import accounts
from sentinel.host.system.accounts import AccountPath, Detail, GroupOrId, Id, manage
from sentinel.host.system.names import GroupNames, UserName
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


@function("reads", example="user.info deploy")
def info(ctx: Context, name: UserName) -> Data:
    """Return an account's ids, groups, home, shell and details; nothing if there is none."""
    return accounts.user_info(ctx.host, name)


@function("reads", example="user.list_users")
def list_users(ctx: Context) -> list[str]:
    """Return the names of all accounts."""
    return sorted(row[0] for row in accounts.database(ctx.host, "passwd"))


@function("reads", example="user.list_groups deploy")
def list_groups(ctx: Context, name: UserName) -> list[str]:
    """Return the groups that a user is in."""
    return list(accounts.user_info(ctx.host, name).get("groups", ()))


@function("reads", example="user.primary_group deploy")
def primary_group(ctx: Context, name: UserName) -> str:
    """Return the name of a user's primary group."""
    gid = accounts.require_account(ctx.host, name).gid
    return group.name if (group := ctx.host.group(gid)) else str(gid)


@function("changes", example="user.add deploy groups=adm shell=/bin/bash")
def add(
    ctx: Context,
    name: UserName,
    uid: Id | None = None,
    gid: GroupOrId | None = None,
    groups: GroupNames | None = None,
    home: AccountPath | None = None,
    shell: AccountPath | None = None,
    unique: bool = True,
    system: bool = False,
    fullname: Detail = "",
    *,
    createhome: bool = True,
    usergroup: bool | None = None,
) -> bool:
    """Add an account, with no password to log in by."""
    options = {"uid": uid, "gid": gid, "groups": groups, "home_dir": home, "shell": shell}
    options |= {"non_unique": not unique and uid is not None, "system": system, "comment": fullname}
    accounts.add_user(ctx.host, name, createhome, usergroup, **options)
    return True


@function("changes", example="user.delete contractor remove=true")
def delete(ctx: Context, name: UserName, remove: bool = False, force: bool = False) -> bool:
    """Delete an account: with `remove` its home too, and with `force` even if it is logged in."""
    accounts.delete_user(ctx.host, name, remove, force)
    return True


def _modify(ctx: Context, name: str, **options: object) -> bool:
    manage(ctx.host, "usermod", name, **options)
    return True


@function("changes", idempotent=True, example="user.chshell deploy /usr/sbin/nologin")
def chshell(ctx: Context, name: UserName, shell: AccountPath) -> bool:
    """Change a user's shell."""
    return _modify(ctx, name, shell=shell)


@function("changes", idempotent=True, example="user.chhome deploy /srv/deploy persist=true")
def chhome(ctx: Context, name: UserName, home: AccountPath, persist: bool = False) -> bool:
    """Change a user's home; with `persist`, move what is in it."""
    return _modify(ctx, name, home=home, move_home=persist)


@function("changes", idempotent=True, example="user.chuid deploy 4000")
def chuid(ctx: Context, name: UserName, uid: Id) -> bool:
    """Change a user's id."""
    return _modify(ctx, name, uid=uid)


@function("changes", idempotent=True, example="user.chgid deploy 4000")
def chgid(ctx: Context, name: UserName, gid: GroupOrId) -> bool:
    """Change a user's primary group."""
    return _modify(ctx, name, gid=gid)


@function("changes", idempotent=True, example="user.chgroups deploy adm,video append=true")
def chgroups(ctx: Context, name: UserName, groups: GroupNames, append: bool = False) -> bool:
    """Set the other groups that a user is in; with `append`, add to them."""
    return _modify(ctx, name, groups=groups, append=append)


@function("changes", idempotent=True, example="user.chfullname deploy 'Release robot'")
def chfullname(ctx: Context, name: UserName, fullname: Detail) -> bool:
    """Change a user's full name."""
    details = accounts.details_of(accounts.require_account(ctx.host, name).gecos)
    return _modify(ctx, name, comment=accounts.gecos_of(details | {"fullname": fullname}))
