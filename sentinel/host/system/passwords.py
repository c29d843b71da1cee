"""Password hashes and ageing. A hash never goes into a command line, a result or an error."""

import re
from collections.abc import Mapping
from typing import Annotated

from sentinel.host.system.accounts import manage
from sentinel.host.system.programs import read_lines, run
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Kind, between
from sentinel.model.values import Data
from sentinel.plugin.host import Host

REDACTED = "XXX-REDACTED-XXX"
#: The fields of shadow(5) after the hash, with the option of chage that sets each.
AGEING = {
    "lstchg": "lastday",
    "min": "mindays",
    "max": "maxdays",
    "warn": "warndays",
    "inact": "inactive",
    "expire": "expiredate",
}


def _parse_hash(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[!-9;-~]+", value):
        raise Invalid("this is not a password hash", hint="`openssl passwd -6` makes one")
    return value


Hash = Annotated[str, Kind("password hash", _parse_hash)]
#: -1 takes a limit away.
Days = Annotated[int, between(-1, 2**31 - 1)]


def shadow_entry(host: Host, name: str) -> Data:
    """Return a user's line of /etc/shadow. The result is empty if there is none."""
    for row in (line.split(":") for line in read_lines(host, "/etc/shadow")):
        if row[0] == name:
            days = {key: int(text or -1) for key, text in zip(AGEING, row[2:], strict=False)}
            return {"name": name, "passwd": row[1], **days}
    return {}


def redacted(password: str) -> str:
    """Hide a hash, but keep the marks for "locked" and "no password", which are not secret."""
    return re.sub(r"[^!*].*", REDACTED, password)


def set_password(host: Host, name: str, password: str) -> None:
    run(host, "chpasswd", "--encrypted", stdin=f"{name}:{password}\n")


def set_locked(host: Host, name: str, locked: bool) -> None:
    manage(host, "passwd", name, lock=locked, unlock=not locked)


def delete_password(host: Host, name: str) -> None:
    manage(host, "passwd", name, delete=True)


def set_ageing(host: Host, name: str, days: Mapping[str, object]) -> None:
    manage(host, "chage", name, **{AGEING[key]: value for key, value in days.items()})
