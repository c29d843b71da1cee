"""User accounts."""

import posixpath
from functools import partial

from sentinel.host.system import accounts, passwords
from sentinel.host.system.accounts import DETAILS, AccountPath, Detail, GroupOrId, Id, manage
from sentinel.host.system.names import GroupNames, UserName
from sentinel.host.system.passwords import AGEING, REDACTED, Days, Hash
from sentinel.host.system.programs import make_folders
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.host import Account, Host, Ownership
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, NotYet, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


def _group_id(host: Host, group: str) -> int:
    if not (found := accounts.find_group(host, group)):
        raise NotYet(f"there is no group {group}")
    return found.gid


def _groups(host: Host, name: str, groups: list[str], optional: list[str], exact: bool) -> set[str]:
    for group in groups:
        _group_id(host, group)
    kept = set() if exact else accounts.memberships(host, name)
    return {*kept, *groups, *filter(host.group, optional)}


def _modify(host: Host, account: Account, wanted: Data, unique: bool, move_home: bool) -> Changes:
    name, details = account.name, accounts.details_of(account.gecos)
    old = account._asdict() | details | {"groups": sorted(accounts.memberships(host, name))}
    shown = {key: value for key, value in wanted.items() if value not in (None, old[key])}
    # Being listed in one's own primary group makes no difference.
    primary = getattr(host.group(shown.get("gid", account.gid)), "name", None)
    if "groups" in shown and {*shown["groups"], primary} == {*old["groups"], primary}:
        del shown["groups"]
    options = {key: value for key, value in shown.items() if key not in DETAILS}
    if len(options) < len(shown):
        options["comment"] = accounts.gecos_of(details | shown)
    if shown:
        options["non_unique"] = not unique and "uid" in shown
        options["move_home"] = move_home
        summary = f"change the {', '.join(shown)} of {name}"
        yield Change(summary, shown, partial(manage, host, "usermod", name, **options))


def _plan_home(host: Host, name: str, home: str) -> Change:
    def make() -> None:
        account = accounts.require_account(host, name)
        make_folders(host, posixpath.dirname(home), Ownership(mode=0o755))
        host.make_directory(home, Ownership(account.uid, account.gid, 0o700))

    return Change(f"make {home}", {"home": home}, make)


def _plan_password(
    host: Host, name: str, wanted: str | None, enforce: bool, lock: bool | None
) -> Changes:
    """Plan the changes to a password and its lock. An empty `wanted` means no password."""
    now = passwords.shadow_entry(host, name).get("passwd", "!")
    held = now if lock is None else now.removeprefix("!")
    if wanted not in (None, held) and (enforce or not now.strip("!*")):
        shown = {"passwd" if host.account(name) else "password": wanted and REDACTED}
        set_hash = partial(passwords.set_password, host, name, wanted or "")
        apply = set_hash if wanted else partial(passwords.delete_password, host, name)
        yield Change(f"set the password of {name}", shown, apply)
        now = wanted
    # With no hash under the lock, unlocking would let anyone in.
    if lock is not None and lock != now.startswith("!") and (lock or now.strip("!")):
        summary = f"{'lock' if lock else 'unlock'} the password of {name}"
        apply = partial(passwords.set_locked, host, name, lock)
        yield Change(summary, {"password_lock": lock}, apply)


@state(example="user.present deploy groups=[adm] shell=/bin/bash")
def present(
    ctx: Context,
    name: UserName,
    uid: Id | None = None,
    gid: GroupOrId | None = None,
    usergroup: bool | None = None,
    groups: GroupNames | None = None,
    optional_groups: GroupNames | None = None,
    remove_groups: bool = True,
    home: AccountPath | None = None,
    createhome: bool = True,
    persist_home: bool = False,
    password: Hash | None = None,
    enforce_password: bool = True,
    empty_password: bool = False,
    password_lock: bool | None = None,
    shell: AccountPath | None = None,
    unique: bool = True,
    system: bool = False,
    nologinit: bool = False,
    fullname: Detail | None = None,
    roomnumber: Detail | None = None,
    workphone: Detail | None = None,
    homephone: Detail | None = None,
    other: Detail | None = None,
    date: Days | None = None,
    mindays: Days | None = None,
    maxdays: Days | None = None,
    warndays: Days | None = None,
    inactdays: Days | None = None,
    expire: Days | None = None,
    allow_uid_change: bool = False,
    allow_gid_change: bool = False,
) -> Changes:
    """Ensure that an account exists. What is not given is left as it is.

    `password` is a hash; without `enforce_password` it is set only where there is none. `date`
    (of the last change of password) and `expire` count days from 1970. With `persist_home`, a
    new `home` gets the old one's files.
    """
    host, account = ctx.host, ctx.host.account(name)
    if password and empty_password:
        raise Invalid("password does not go with empty_password")
    if any("," in (text or "") for text in (fullname, roomnumber, workphone, homephone)):
        raise Invalid("of the details, only `other` can hold a comma, since commas separate them")
    details = dict(zip(DETAILS, (fullname, roomnumber, workphone, homephone, other), strict=True))
    wanted: Data = {"uid": uid, "gid": gid and _group_id(host, gid), "home": home, "shell": shell}
    if groups is not None or optional_groups is not None:
        exact = remove_groups and groups is not None
        wanted["groups"] = sorted(_groups(host, name, groups or [], optional_groups or [], exact))

    def add() -> Data:
        options = {key.replace("home", "home_dir"): value for key, value in wanted.items()}
        options |= {"comment": accounts.gecos_of(details), "system": system}
        options["no_log_init"] = nologinit
        options["non_unique"] = not unique and uid is not None
        accounts.add_user(host, name, createhome, usergroup, **options)
        return accounts.user_info(host, name)

    if account:
        for key, allowed in (("uid", allow_uid_change), ("gid", allow_gid_change)):
            if wanted[key] not in (None, old := getattr(account, key)) and not allowed:
                raise SentinelError(
                    f"{name} has the {key} {old}, and files with that {key} would be left behind",
                    hint=f"set allow_{key}_change to change it all the same",
                )
        folder = home or account.home
        moving = persist_home and folder != account.home and host.exists(account.home)
        yield from _modify(host, account, wanted | details, unique, moving)
        if createhome and not moving and folder != "/nonexistent" and not host.exists(folder):
            yield _plan_home(host, name, folder)
    else:
        yield Change(f"add the user {name}", {"name": name}, add)
    if password or empty_password or password_lock is not None:
        hashed = "" if empty_password else password
        yield from _plan_password(host, name, hashed, enforce_password, password_lock)
    days = dict(zip(AGEING, (date, mindays, maxdays, warndays, inactdays, expire), strict=True))
    if days := {key: value for key, value in days.items() if value is not None}:
        entry = passwords.shadow_entry(host, name)
        if shown := {key: value for key, value in days.items() if entry.get(key) != value}:
            apply = partial(passwords.set_ageing, host, name, days)
            yield Change(f"set the ageing of {name}", shown, apply)


@state(example="user.absent contractor purge=true")
def absent(ctx: Context, name: UserName, purge: bool = False, force: bool = False) -> Changes:
    """Remove an account: with `purge` its home too, and with `force` even if it is logged in."""

    def remove() -> Data:
        had_group = ctx.host.group(name)
        accounts.delete_user(ctx.host, name, purge, force)
        lost_group = had_group and not ctx.host.group(name)
        return {name: "removed", **({f"{name} group": "removed"} if lost_group else {})}

    if ctx.host.account(name):
        yield Change(f"remove the user {name}", {name: "removed"}, remove)
