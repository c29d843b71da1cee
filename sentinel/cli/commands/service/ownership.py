"""Gives the master's user its own folders, and lets it read the configuration.

Root keeps the configuration: it has plug-ins and the local minion's policy, which root runs.
"""

import contextlib
import os
import pwd
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from sentinel.cli.commands.service.systemd import run
from sentinel.core.config.settings import MasterConfig
from sentinel.core.files import private_dir

LOGS = Path("/var/log/sentinel")
#: These may hold a token, or the credentials of a store of secrets.
_MINION_SETTINGS = ("minion", "minion.d")


def own_folders(config: MasterConfig) -> list[Path]:
    paths = config.paths
    beside = map(paths.beside_state, ("proxies", "revocations", "device-backups", "home"))
    # gpg writes to its folder.
    gpg = paths.config / config.settings.gpg_keydir
    return [paths.keys, paths.state, *beside, LOGS, *([gpg] if gpg.parent == paths.config else [])]


def shared_paths(config: MasterConfig) -> Iterator[Path]:
    """The configuration's folders and files that the master may read. No link is followed."""
    folder = config.paths.config
    left_out = {*own_folders(config), *(folder / name for name in (*_MINION_SETTINGS, "pki"))}
    yield folder
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if Path(parent, name) not in left_out]
        yield from {Path(parent, name) for name in (*folders, *files)} - left_out


def is_roots(status: os.stat_result, gid: int) -> bool:
    """Whether the file's group can be changed without taking access from anyone."""
    return status.st_uid == 0 and status.st_gid in (0, gid)


def _is_private_key(path: Path) -> bool:
    if not stat.S_ISREG(mode := path.lstat().st_mode) or mode & 0o077:
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"-----BEGIN [A-Z ]*PRIVATE KEY", file.read(64)))


def _share(path: Path, gid: int, *, may_read: bool = True) -> None:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode) or not is_roots(status, gid):
        return
    mode = stat.S_IMODE(status.st_mode) & ~stat.S_IWGRP | (stat.S_IRGRP if may_read else 0)
    if stat.S_ISDIR(status.st_mode):
        # With the set-group-id bit, a file that root adds later has the group too.
        mode |= stat.S_IXGRP | (stat.S_ISGID if may_read else 0)
    if mode != stat.S_IMODE(status.st_mode):
        path.chmod(mode)
    if status.st_gid != gid:
        os.chown(path, -1, gid)


def share_configuration(config: MasterConfig) -> None:
    """Let the master read files that root has just written, if it runs as its own user."""
    if os.geteuid() == 0 and (status := config.paths.config.stat()).st_mode & stat.S_ISGID:
        for path in shared_paths(config):
            _share(path, status.st_gid)


def hand_over(config: MasterConfig, user: pwd.struct_passwd) -> None:
    """The master must be stopped. It is safe to repeat, also after it was cut short."""
    paths = config.paths
    private_dir(paths.keys)
    private_dir(paths.state)
    # Local users with a role reach the master's socket through it.
    private_dir(paths.run.parent).chmod(0o755)
    folders = [str(each) for each in own_folders(config) if each.exists()]
    # chown follows no link on its way down, also none that replaces a folder meanwhile.
    run("chown", "-R", "-h", "-P", "--", f"{user.pw_uid}:{user.pw_gid}", *folders)
    if user.pw_uid:
        # The folder around them was closed to all but root, so they may have any mode.
        for name in _MINION_SETTINGS:
            with contextlib.suppress(FileNotFoundError):
                path = paths.config / name
                path.chmod(path.stat().st_mode & 0o700)
        for parent in (paths.keys.parent, paths.state.parent):
            if not parent.stat().st_mode & stat.S_IXOTH:
                _share(parent, user.pw_gid, may_read=False)
        for path in shared_paths(config):
            # ssh refuses a key of its own user that a group can read, so root could not use it.
            if is_roots(path.lstat(), user.pw_gid) and _is_private_key(path):
                os.chown(path, user.pw_uid, user.pw_gid)
            _share(path, user.pw_gid)
