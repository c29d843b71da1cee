"""Finds the user behind a process on the master's host."""

import contextlib
import grp
import os
import pwd
import re
from pathlib import Path

_NO_LOGIN = (1 << 32) - 1


def name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def login_user_of(pid: int, otherwise: str | None) -> str | None:
    """The user who logged in, which the kernel keeps through sudo, or else `SUDO_USER`."""
    with contextlib.suppress(OSError, ValueError):
        if (login := int(Path(f"/proc/{pid}/loginuid").read_text())) != _NO_LOGIN:
            return name_of(login)
    try:
        environment = Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return otherwise
    found = re.search(rb"(?:\A|\0)SUDO_USER=([\w.@-]{1,64})\0", environment)
    return found[1].decode() if found else None


def groups_of(name: str) -> list[str]:
    with contextlib.suppress(KeyError):
        ids = os.getgrouplist(name, pwd.getpwnam(name).pw_gid)
        return [grp.getgrgid(each).gr_name for each in ids]
    return []
