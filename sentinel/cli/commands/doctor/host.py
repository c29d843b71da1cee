"""Checks of the host itself: its disk, its clock, its limits and who can touch the files."""

import contextlib
import ctypes
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from sentinel.cli.commands.doctor.findings import Finding, fail, failure, ok, warn
from sentinel.core.config.settings import Paths, Role
from sentinel.core.config.startup_checks import writable_by_all
from sentinel.core.files import is_locked
from sentinel.core.store.schema import store_file

_MIN_FREE_BYTES = 64 << 20
_WARN_AT_SHARE = 0.8
_UNSYNCHRONISED = 5
SYNCHRONISE = "run a time service, as with `timedatectl set-ntp true`"


def is_running(paths: Paths) -> bool:
    return is_locked(paths.state)


def daemon(paths: Paths, role: Role) -> Iterator[Finding]:
    if is_running(paths):
        yield ok(f"the {role} is running")
    else:
        fix = f"`systemctl enable --now sentinel-{role}`, or run `sentinel {role}`"
        yield warn(f"the {role} is not running", fix)


def configuration_files(folder: Path) -> Iterator[Finding]:
    """Find files that anyone can write. A rule, a state or a plug-in runs as root on minions."""
    yield from map(failure, writable_by_all(sorted(folder.rglob("*"))))


def store_access(paths: Paths) -> Iterator[Finding]:
    if (file := store_file(paths)).exists():
        if file.stat().st_mode & 0o066 and paths.state.stat().st_mode & 0o011:
            fix = f"chmod -R go-rwx {shlex.quote(str(paths.state))}"
            yield fail(f"other users have access to {file}", fix)
        else:
            yield ok(f"only its owner has access to {file}")


def disk(paths: Paths, allowance: int, setting: str) -> Iterator[Finding]:
    """`allowance` is what the store may grow to, by `setting`."""
    folder = next(path for path in (paths.state, *paths.state.parents) if path.exists())
    free, file, inodes = shutil.disk_usage(folder).free, store_file(paths), os.statvfs(folder)
    growth = allowance - (file.stat().st_size if file.exists() else 0)
    room = f"{free >> 20:,} MiB free for {paths.state}"
    if not os.access(folder, os.W_OK):
        yield fail(f"{folder} cannot be written", "run as root, or set root_dir")
    elif free < _MIN_FREE_BYTES:
        yield fail(f"only {room}", "free some space, or move root_dir to a larger disk")
    elif inodes.f_files and inodes.f_favail < 100:
        yield fail(f"the disk of {folder} is out of inodes", "delete files that are not needed")
    elif free < growth:
        fix = f"free some space, or lower {setting}"
        yield warn(f"{room}, and the store may grow by {growth >> 20:,} MiB", fix)
    else:
        yield ok(room)


def clock() -> Iterator[Finding]:
    # With every field zero, the call only reads.
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) == _UNSYNCHRONISED:
        yield warn("nothing keeps this host's clock in step", SYNCHRONISE)


def _watches_by_instance() -> Iterator[int]:
    """Yield the number of watches in each of this user's inotify instances."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for fd in (process / "fd").iterdir() if process.stat().st_uid == os.geteuid() else ():
                with contextlib.suppress(OSError):
                    if os.readlink(fd) == "anon_inode:inotify":
                        yield (process / "fdinfo" / fd.name).read_text().count("inotify wd:")


def inotify() -> Iterator[Finding]:
    instances = list(_watches_by_instance())
    for what, used in (("watches", sum(instances)), ("instances", len(instances))):
        limit = int(Path(f"/proc/sys/fs/inotify/max_user_{what}").read_text())
        message = f"{used:,} of {limit:,} {what} are in use"
        fix = f"sysctl fs.inotify.max_user_{what}={max(limit, used, 1024) * 4}, and in sysctl.d"
        if used >= limit:
            yield fail(message, fix)
        else:
            yield warn(message, fix) if used >= limit * _WARN_AT_SHARE else ok(message)
