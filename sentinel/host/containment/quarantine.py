"""Moves a file into a folder that only root can enter, and back.

The file stays on its own filesystem, so each move is one atomic rename, which needs no room and
keeps the owner, mode and attributes.
"""

import contextlib
import errno
import os
import posixpath
import re
import stat
import sys
import sysconfig
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import sentinel
from sentinel.core.files import opened, private_dir
from sentinel.host.containment.enforcer import find_program
from sentinel.host.containment.reversible import BuiltInAction
from sentinel.host.containment.suspension import SSHD
from sentinel.host.write_observer import PlannedWrite
from sentinel.model.errors import Invalid, Refused, SentinelError, brief
from sentinel.model.values import Data, normalise, os_path
from sentinel.plugin.host import Ownership

_HOLDING_PREFIX = ".sentinel-quarantine-"
_HELD_FILE_NAME = "file"
_LONGEST_SUBJECT = 4096
#: Without these, nobody could log in or reach the master to undo anything.
_ESSENTIAL = (
    *(f"/etc/{name}" for name in ("passwd", "shadow", "group", "gshadow", "sudoers", "fstab")),
    *(f"/etc/{name}" for name in ("hosts", "resolv.conf", "nsswitch.conf", "pam.d")),
    *("/etc/ssh/sshd_config", "/etc/ssh/ssh_host_*", "/boot", "/proc", "/sys", *SSHD),
    *(f"{root}/lib*/{name}" for root in ("", "/usr") for name in ("libc.so*", "ld-*.so*")),
    *("/bin/sh", "/bin/bash", "/sbin/init"),
)
_NEEDED_PROGRAMS = ("nft", "iptables-restore", "usermod", "sudo")
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def name_of(path: str) -> str:
    """Return the path with its folders' links resolved, and its control characters escaped."""
    folder, name = posixpath.split(os_path(path))
    real = normalise(posixpath.join(os.path.realpath(folder), name))
    return re.sub(r"[\x00-\x1f\\]", lambda found: f"\\x{ord(found[0]):02x}", real)


def subject_of(path: str, check_opened: Callable[[int], None]) -> str | None:
    """Return PATH@INODE, or None if nothing is there. A later file has another inode."""
    try:
        with opened(Path(os_path(path)), os.O_PATH | os.O_NOFOLLOW) as fd:
            check_opened(fd)
            found = os.fstat(fd)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(found.st_mode):
        hint = "name the file itself, not a folder or a link to it"
        raise Invalid(f"{brief(path)} is not a regular file", hint=hint)
    return f"{name_of(path)}@{found.st_ino}"


def _parse(subject: str) -> tuple[str, int]:
    found = re.fullmatch(r"(/.+)@([0-9]+)", subject)
    if not found or len(subject) > _LONGEST_SUBJECT:
        raise Invalid(f"{brief(subject)} does not name a file, or is too long")
    path = os_path(re.sub(r"\\x([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), found[1]))
    if posixpath.normpath(path) != path or path.startswith("//"):
        raise Invalid(f"{brief(subject)} is not a path in its usual spelling")
    return path, int(found[2])


@contextlib.contextmanager
def _open_folder(path: str) -> Iterator[int | None]:
    """Open a folder without following links, which a user could plant. Yield None if it is gone."""
    with contextlib.ExitStack() as stack:
        fd: int | None = None
        try:
            for part in Path(path).parts:
                fd = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
                stack.callback(os.close, fd)
        except OSError as error:
            if error.errno not in _NOT_THERE:
                raise
            fd = None
        yield fd


def _inode(name: str, folder: int | None) -> int | None:
    try:
        return None if folder is None else os.lstat(name, dir_fd=folder).st_ino
    except FileNotFoundError:
        return None


def _mount_point(folder: str) -> str:
    """Return the highest folder that a file in this one can be renamed to."""
    table = Path("/proc/self/mounts").read_bytes().split(b"\n")[:-1]
    escaped = (line.split(b" ")[1] for line in table)
    mounts = {re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), m) for m in escaped}
    while os.fsencode(folder) not in mounts and not os.path.ismount(folder):
        folder = posixpath.dirname(folder)
    return folder


def _require_private(holding: int, path: str) -> None:
    found = os.fstat(holding)
    if found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise SentinelError(f"{path} is open to other users", hint="make it root's, with mode 700")


class Quarantine(BuiltInAction):
    """Moves a file into a private holding folder. The subject is PATH@INODE."""

    kind = "file"
    always_protected = "Sentinel's files, and those that a login or an undo needs"
    protected_setting = "protected_paths"

    def _observe_move(self, old: str, new: str) -> contextlib.AbstractContextManager[object]:
        move = PlannedWrite("move", other=old, containing="aside")
        return self.host.open_observer().changing(new, move)

    def _protected_patterns(self) -> Iterator[str]:
        paths = self.config.paths
        sentinel_files = (paths.config, paths.keys.parent, paths.state.parent, *sentinel.__path__)
        python = (sys.executable, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
        programs = filter(None, map(find_program, _NEEDED_PROGRAMS))
        configured = self.config.settings.protected_paths
        for pattern in map(str, (*_ESSENTIAL, *sentinel_files, *python, *programs, *configured)):
            yield from {pattern.rstrip("/"), os.path.realpath(pattern)}

    def check_allowed(self, subject: str) -> None:
        path, _ = _parse(subject)
        parent = Path(path).parent
        if parent.name.startswith(_HOLDING_PREFIX) and parent.stat().st_uid == 0:
            raise Refused(f"{brief(path)} is in quarantine already")
        for pattern in self._protected_patterns():
            if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*"):
                raise Refused(f"{brief(path)} is protected, as is all of {pattern}")

    def read_original(self, subject: str) -> Data:
        home = os.path.realpath(private_dir(self.config.paths.beside_state("quarantine")))
        top = _mount_point(posixpath.dirname(_parse(subject)[0]))
        # The name must not be guessable, since that folder may be /tmp.
        name = _HOLDING_PREFIX + os.urandom(8).hex()
        parent = home if top == _mount_point(home) else top
        return {"vault": normalise(posixpath.join(parent, name))}

    def apply(self, subject: str, original: Data) -> None:
        (path, inode), holding_path = _parse(subject), os_path(original["vault"])
        if not self.find_drift(subject, original):
            return
        name, new_folder = posixpath.basename(path), PlannedWrite("folder", Ownership(mode=0o700))
        observer = self.host.open_observer()
        with contextlib.suppress(FileExistsError), observer.changing(holding_path, new_folder):
            os.mkdir(holding_path, 0o700)
        with _open_folder(posixpath.dirname(path)) as folder, _open_folder(holding_path) as holding:
            if folder is None or holding is None or _inode(name, folder) != inode:
                return
            _require_private(holding, holding_path)
            try:
                with self._observe_move(path, f"{holding_path}/{_HELD_FILE_NAME}"):
                    os.rename(name, _HELD_FILE_NAME, src_dir_fd=folder, dst_dir_fd=holding)
            except OSError as error:
                raise SentinelError(
                    f"{brief(path)} cannot be moved: {error.strerror}",
                    hint="see that it is not immutable (lsattr), read-only or a mount point",
                ) from None
            os.fsync(holding)
            os.fsync(folder)

    def find_drift(self, subject: str, original: Data) -> str | None:
        path, inode = _parse(subject)
        if os.path.lexists(posixpath.join(os_path(original["vault"]), _HELD_FILE_NAME)):
            return None
        with _open_folder(posixpath.dirname(path)) as folder:
            is_back = _inode(posixpath.basename(path), folder) == inode
        return f"{normalise(path)} is back at its path" if is_back else None

    def undo(self, subject: str, original: Data) -> None:
        (path, _), holding_path = _parse(subject), os_path(original["vault"])
        name, held = posixpath.basename(path), f"{holding_path}/{_HELD_FILE_NAME}"
        with _open_folder(posixpath.dirname(path)) as folder, _open_folder(holding_path) as holding:
            if holding is None:
                return
            if _inode(_HELD_FILE_NAME, holding) is not None:
                _require_private(holding, holding_path)
                if folder is None or _inode(name, folder) is not None:
                    reason = "its folder is gone" if folder is None else "another file has its name"
                    data = {"path": path, "kept": held, "reason": reason}
                    self.announce("file/kept", normalise(data))
                    return
                with self._observe_move(held, path):
                    os.rename(_HELD_FILE_NAME, name, src_dir_fd=holding, dst_dir_fd=folder)
                os.fsync(folder)
        # This fails unless the file has left.
        with self.host.open_observer().changing(holding_path, PlannedWrite("remove")):
            os.rmdir(holding_path)
