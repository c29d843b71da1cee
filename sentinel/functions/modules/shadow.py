"""Passwords and their ageing."""

from typing import Annotated

from sentinel.host.system import passwords
from sentinel.host.system.names import UserName, matching
from sentinel.host.system.passwords import Days, Hash
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(never_forwarded=True, proxies=("ssh", "image"))

Day = Annotated[
    str, matching("day", r"-1|\d+|\d{4}-\d\d-\d\d", "give 2030-01-31, days from 1970, or -1")
]


@function("reads", policy="by name", example="shadow.info deploy")
def info(ctx: Context, name: UserName) -> Data:
    """Return a password's ageing. `passwd` shows whether it is set or locked, but not the hash."""
    entry = passwords.shadow_entry(ctx.host, name)
    return entry and entry | {"passwd": passwords.redacted(entry["passwd"])}


@function(
    "changes",
    idempotent=True,
    secret_after_first=True,
    example="shadow.set_password deploy '$6$salt$hash'",
)
def set_password(ctx: Context, name: UserName, password: Hash) -> bool:
    """Set a user's password, given as a hash."""
    passwords.set_password(ctx.host, name, password)
    return True


@function("changes", idempotent=True, example="shadow.del_password kiosk")
def del_password(ctx: Context, name: UserName) -> bool:
    """Make a user's password empty, which may let anyone log in."""
    passwords.delete_password(ctx.host, name)
    return True


@function("changes", idempotent=True, example="shadow.lock_password deploy")
def lock_password(ctx: Context, name: UserName) -> bool:
    """Refuse logins by password. SSH keys still work."""
    passwords.set_locked(ctx.host, name, True)
    return True


@function("changes", idempotent=True, example="shadow.unlock_password deploy")
def unlock_password(ctx: Context, name: UserName) -> bool:
    """Allow logins by password again."""
    passwords.set_locked(ctx.host, name, False)
    return True


def _set_ageing(ctx: Context, name: str, **days: object) -> bool:
    passwords.set_ageing(ctx.host, name, days)
    return True


@function("changes", idempotent=True, example="shadow.set_date deploy 0")
def set_date(ctx: Context, name: UserName, date: Day) -> bool:
    """Set the day of the last change of password. 0 forces a change at the next login."""
    return _set_ageing(ctx, name, lstchg=date)


@function("changes", idempotent=True, example="shadow.set_expire deploy 2030-01-31")
def set_expire(ctx: Context, name: UserName, expire: Day) -> bool:
    """Set the day on which an account stops working."""
    return _set_ageing(ctx, name, expire=expire)


@function("changes", idempotent=True, example="shadow.set_mindays deploy 1")
def set_mindays(ctx: Context, name: UserName, mindays: Days) -> bool:
    """Set the fewest days between changes of password."""
    return _set_ageing(ctx, name, min=mindays)


@function("changes", idempotent=True, example="shadow.set_maxdays deploy 365")
def set_maxdays(ctx: Context, name: UserName, maxdays: Days) -> bool:
    """Set the days for which a password is valid."""
    return _set_ageing(ctx, name, max=maxdays)


@function("changes", idempotent=True, example="shadow.set_warndays deploy 14")
def set_warndays(ctx: Context, name: UserName, warndays: Days) -> bool:
    """Set the days of warning before a password expires."""
    return _set_ageing(ctx, name, warn=warndays)


@function("changes", idempotent=True, example="shadow.set_inactdays deploy 30")
def set_inactdays(ctx: Context, name: UserName, inactdays: Days) -> bool:
    """Set the days for which an expired password can still be changed."""
    return _set_ageing(ctx, name, inact=inactdays)
