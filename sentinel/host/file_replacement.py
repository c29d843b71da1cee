"""Replaces a file atomically, keeping the old one's owner, mode and extended attributes."""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from sentinel.core.atomic_write import sync
from sentinel.host.write_observer import DRAFT_PREFIX, PlannedWrite, WriteObserver
from sentinel.plugin.host import Ownership

#: These attributes are signatures or privileges of the old content, so they are not copied.
_NOT_CARRIED = ("security.ima", "security.evm", "security.capability")
_ACL = "system.posix_acl_access"


def _attributes(path: str | int) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}


def _set_attributes(fd: int, path: str, old: os.stat_result | None, ownership: Ownership) -> None:
    new = os.fstat(fd)
    like, (uid, gid, mode) = old or new, ownership
    ids = (like.st_uid if uid is None else uid, like.st_gid if gid is None else gid)
    if ids != (new.st_uid, new.st_gid):
        os.fchown(fd, *ids)
    if old:
        kept, inherited = _attributes(path), _attributes(fd)
        if _ACL in inherited and _ACL not in kept:
            os.removexattr(fd, _ACL)
        for name, value in kept.items():
            if name not in _NOT_CARRIED and inherited.get(name) != value:
                os.setxattr(fd, name, value)
    os.fchmod(fd, stat.S_IMODE(like.st_mode) if mode is None else mode)


def _rename(draft: str, path: str) -> None:
    try:
        os.replace(draft, path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        import shutil

        # A mounted file, such as a container's /etc/hosts, can only be written in place.
        fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
        with open(fd, "wb") as file, open(draft, "rb") as new:
            like = os.fstat(new.fileno())
            _set_attributes(
                fd, path, None, Ownership(like.st_uid, like.st_gid, stat.S_IMODE(like.st_mode))
            )
            shutil.copyfileobj(new, file)
            file.truncate()
            os.fsync(fd)
        os.unlink(draft)


def _write_draft(
    fd: int, content: Iterable[bytes], like: str, old: os.stat_result | None, ownership: Ownership
) -> PlannedWrite:
    # Hash while writing. Reading the draft back would also accept an edit that someone else made.
    digest, size = hashlib.sha256(), 0
    with open(fd, "wb") as file:
        for chunk in content:
            digest.update(chunk)
            size += file.write(chunk)
        file.flush()
        _set_attributes(fd, like, old, ownership)
        written = os.fstat(fd)
        os.fsync(fd)
    final = Ownership(written.st_uid, written.st_gid, stat.S_IMODE(written.st_mode))
    return PlannedWrite("replace", final, sha256=digest.hexdigest(), size=size)


def replace(
    path: str,
    content: Iterable[bytes],
    ownership: Ownership,
    check: Callable[[str], None] | None,
    suffix: str | None = None,
    like: str | None = None,
    observer: WriteObserver | None = None,
) -> None:
    old, like = None, like or path
    with contextlib.suppress(FileNotFoundError):
        old = found if stat.S_ISREG((found := os.lstat(like)).st_mode) else None
    folder = os.path.dirname(path)
    suffix = suffix or os.path.splitext(path)[1][:16]
    draft = os.path.join(folder, f"{DRAFT_PREFIX}{os.urandom(6).hex()}{suffix}")
    # Nobody else may open it while it has wider rights than it is to have.
    first_mode = 0o666 if old is None and ownership.mode is None else 0o600
    try:
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, first_mode)
    except OSError as error:
        raise OSError(error.errno, error.strerror, folder) from None
    try:
        intent = _write_draft(fd, content, like, old, ownership)
        if check:
            check(draft)
        with (observer or WriteObserver()).changing(path, intent):
            _rename(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    sync(Path(folder))
