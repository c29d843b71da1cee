"""Plans and makes changes to owners, modes and folders."""

import errno
import os
from collections.abc import Iterator

from sentinel.host.system.file_arguments import octal
from sentinel.host.system.remote_hosts import identity
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.values import Data
from sentinel.plugin.host import UNCHANGED, FileInfo, Host, Ownership
from sentinel.plugin.states import Change, NotYet


def find_ownership(host: Host, user: str | None, group: str | None, mode: int | None) -> Ownership:
    """Look up a user and a group. A number is accepted even if no account has it."""
    uid = gid = None
    if user:
        if not (account := host.account(user)) and not user.isdecimal():
            raise NotYet(f"there is no user {user}")
        uid = account.uid if account else int(user)
    if group:
        if not (entry := host.group(group)) and not group.isdecimal():
            raise NotYet(f"there is no group {group}")
        gid = entry.gid if entry else int(group)
    return Ownership(uid, gid, mode)


def with_own_group(host: Host, wanted: Ownership) -> Ownership:
    """If a user is given without a group, add that user's primary group."""
    account = None if wanted.uid is None or wanted.gid is not None else host.account(wanted.uid)
    return wanted._replace(gid=account.gid) if account else wanted


def user_name(host: Host, uid: int) -> str | int:
    return account.name if (account := host.account(uid)) else uid


def group_name(host: Host, gid: int) -> str | int:
    return entry.name if (entry := host.group(gid)) else gid


def differences(host: Host, info: FileInfo | None, wanted: Ownership) -> Data:
    """Return what would change, as a state shows it. A new file starts as this process's own."""
    uid, gid = (info.uid, info.gid) if info else identity(host)[:2]
    shown: Data = {}
    if wanted.uid is not None and wanted.uid != uid:
        shown["user"] = user_name(host, wanted.uid)
    if wanted.gid is not None and wanted.gid != gid:
        shown["group"] = group_name(host, wanted.gid)
    has_mode = info and (info.kind == "link" or info.mode == wanted.mode)
    if wanted.mode is not None and not has_mode:
        shown["mode"] = octal(wanted.mode)
    return shown


def plan_ownership(host: Host, path: str, info: FileInfo, wanted: Ownership) -> Iterator[Change]:
    if shown := differences(host, info, wanted):
        summary = f"set the {' and '.join(shown)} of {path}"
        yield Change(summary, shown, lambda: host.set_ownership(path, wanted))


def is_folder(host: Host, path: str) -> bool:
    return (info := host.stat(path)) is not None and info.kind == "directory"


def make_folders(host: Host, path: str, ownership: Ownership = UNCHANGED) -> None:
    """Make a folder and those above it. Only new ones get the ownership."""
    if not is_folder(host, path := os.path.normpath(path)):
        make_folders(host, os.path.dirname(path), ownership)
        host.make_directory(path, ownership)


def make_private_folder(host: Host, path: str) -> None:
    make_folders(host, os.path.dirname(path))
    make_folders(host, path, Ownership(mode=0o700))


def plan_parent(
    host: Host, path: str, makedirs: bool, ownership: Ownership = UNCHANGED
) -> Iterator[Change]:
    if is_folder(host, parent := os.path.dirname(os.path.normpath(path))):
        return
    if host.exists(parent):
        raise SentinelError(f"{parent} is not a folder")
    if not makedirs:
        raise NotYet(f"the folder {parent} does not exist and makedirs is not set")
    yield Change(f"create the folder {parent}", {}, lambda: make_folders(host, parent, ownership))


def searchable(mode: int | None) -> int | None:
    """Derive a folder's mode from a file's: whoever has any right may also enter."""
    if mode is None:
        return None
    return mode & 0o777 | sum(1 << shift for shift in (0, 3, 6) if mode >> shift & 7)


def walk(host: Host, folder: str, depth: int | None = None) -> Iterator[tuple[str, FileInfo]]:
    """Yield all below a folder, parents first, down to `depth` levels. Links are not entered."""
    if depth is not None and depth < 1:
        return
    for name in host.names_in(folder):
        if info := host.stat(path := os.path.join(folder, name), follow=False):
            yield path, info
            if info.kind == "directory":
                yield from walk(host, path, depth and depth - 1)


def removable(path: str) -> str:
    """Drop a final slash, which would make a link stand for its target. Refuse /, . and .."""
    parent, name = os.path.split(path.rstrip("/"))
    if name in ("", ".", ".."):
        raise Invalid(f"{path} cannot be removed", hint="name a file or a folder below /")
    return os.path.join(parent, name)


def copy_tree(host: Host, source: str, path: str, wanted: Ownership, *, preserve: bool) -> None:
    """Copy a file or a folder. Links inside a folder stay links; a folder keeps its own mode."""
    top = host.stat(source := host.real_path(source))
    if top is None:
        raise SentinelError(f"{source} does not exist")
    # Listed first, as the copy may be made inside the original.
    entries = [(source, top), *(walk(host, source) if top.kind == "directory" else ())]
    for original, info in entries:
        copy = path + original.removeprefix(source)
        owner = Ownership(info.uid, info.gid) if preserve else wanted
        if info.kind == "directory":
            make_folders(host, copy, owner._replace(mode=info.mode))
        elif info.kind == "link":
            host.link(copy, host.link_target(original))
            host.set_ownership(copy, owner)
        else:
            # A set-id bit must not pass to a new owner.
            mode = info.mode if preserve else info.mode & 0o777
            owner = owner._replace(mode=mode if owner.mode is None else owner.mode)
            host.write(copy, host.chunks(original), owner)


def move(host: Host, source: str, path: str) -> None:
    """Rename a path. Between file systems, copy it with its owners and modes, and remove it."""
    try:
        host.rename(source, path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        if (info := host.stat(source, follow=False)) and info.kind == "link":
            host.link(path, host.link_target(source))
        else:
            copy_tree(host, source, path, UNCHANGED, preserve=True)
        host.remove(source)
