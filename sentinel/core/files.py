"""Owner-only folders, file descriptors, and locks between processes."""

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from sentinel.model.errors import SentinelError


class Locked(SentinelError):
    """Another process holds the lock."""


def private_dir(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        hint = "run as root, or set root_dir to a folder that you can write"
        raise SentinelError(f"cannot create {path}: {error.strerror}", hint=hint) from None
    return path


@contextlib.contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    fd = os.open(path, flags, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def as_owner_of(folder: Path) -> Iterator[None]:
    """If root runs the block, it acts as the folder's owner, who then owns what it writes."""
    owner, uid, gid = folder.stat(), os.geteuid(), os.getegid()
    if uid or not owner.st_uid:
        yield
        return
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(uid)
        os.setegid(gid)


def is_open_for_writing(path: Path) -> bool:
    """Whether any process has the file open for writing. False where the kernel will not say."""
    try:
        with opened(path, os.O_RDONLY | os.O_NONBLOCK) as fd:
            # A read lease is refused while there is a writer. A writer that comes during the
            # lease causes a signal: by default SIGIO, which would end this process.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def locked(folder: Path, timeout: float | None = None, holder: str = "") -> Iterator[None]:
    """Hold a lock across threads and processes. It is on a folder, so it needs no disk space."""
    with opened(private_dir(folder), os.O_RDONLY) as fd:
        give_up = time.monotonic() + (timeout or 0)
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | (0 if timeout is None else fcntl.LOCK_NB))
                break
            except BlockingIOError:
                if time.monotonic() >= give_up:
                    hint = "stop it, or give this one another root_dir"
                    raise Locked(f"{holder} is already running with {folder}", hint=hint) from None
                time.sleep(0.02)
        yield


def is_locked(folder: Path) -> bool:
    if folder.is_dir():
        try:
            with locked(folder, timeout=0):
                pass
        except Locked:
            return True
    return False


@contextlib.contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for a Unix socket that fits the kernel's 108 bytes however long the path is."""
    with opened(path.parent, os.O_PATH) as folder:
        yield f"/proc/self/fd/{folder}/{path.name}"
