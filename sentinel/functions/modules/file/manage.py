"""Makes, moves and removes files, and sets their owners and modes."""

import os

from sentinel.host.system import file_tree as tree
from sentinel.host.system.file_arguments import AnyPath, Mode, octal
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.host import UNCHANGED, Ownership, path_to_change


@function("changes", idempotent=True, example="file.touch /var/tmp/seen")
def touch(
    ctx: Context, name: AbsolutePath, atime: float | None = None, mtime: float | None = None
) -> bool:
    """Create an empty file, or set a file's times (seconds since 1970; by default, now)."""
    ctx.host.touch(name, atime, mtime)
    return True


@function("changes", idempotent=True, example="file.set_mode /etc/shadow 0640")
def set_mode(ctx: Context, path: AbsolutePath, mode: Mode) -> str:
    """Set the mode of a file, or of what a link leads to."""
    ctx.host.set_ownership(path_to_change(ctx.host, path), Ownership(mode=mode))
    return octal(mode)


@function("changes", idempotent=True, example="file.chown /etc/shadow root shadow")
def chown(ctx: Context, path: AbsolutePath, user: str, group: str) -> None:
    """Set the owner and group of a file, or of what a link leads to."""
    wanted = tree.find_ownership(ctx.host, user, group, None)
    ctx.host.set_ownership(path_to_change(ctx.host, path), wanted)


@function("changes", idempotent=True, example="file.mkdir /srv/app/logs mode=750")
def mkdir(
    ctx: Context,
    dir_path: AbsolutePath,
    user: str | None = None,
    group: str | None = None,
    mode: Mode | None = None,
) -> bool:
    """Make a folder and those above it. Only new ones get the owner and mode."""
    tree.make_folders(ctx.host, dir_path, tree.find_ownership(ctx.host, user, group, mode))
    return True


@function("changes", idempotent=True, example="file.makedirs /srv/app/logs/app.log")
def makedirs(
    ctx: Context,
    path: AbsolutePath,
    user: str | None = None,
    group: str | None = None,
    mode: Mode | None = None,
) -> None:
    """Make the folders above a file's path. End it with / to make its last part too."""
    wanted = tree.find_ownership(ctx.host, user, group, mode)
    tree.make_folders(ctx.host, os.path.dirname(path), wanted)


@function("changes", idempotent=True, example="file.remove /tmp/dropper")
def remove(ctx: Context, path: AbsolutePath) -> bool:
    """Remove a file, a link, or a whole folder. Return false if nothing was there."""
    if found := ctx.host.stat(path := tree.removable(path), follow=False):
        ctx.host.remove(path)
    return bool(found)


@function("changes", idempotent=True, example="file.copy /etc/hosts /var/backups/hosts")
def copy(
    ctx: Context,
    src: AbsolutePath,
    dst: AbsolutePath,
    recurse: bool = False,
    remove_existing: bool = False,
) -> bool:
    """Copy a file with its owner and mode, or with `recurse` a folder."""
    host = ctx.host
    if not tree.is_folder(host, src):
        if tree.is_folder(host, dst):
            raise SentinelError(f"{dst} is a folder", hint="give the copy's own path")
    elif not recurse:
        raise SentinelError(f"{src} is a folder", hint="set recurse to copy it")
    elif remove_existing and host.exists(dst):
        if f"{host.real_path(src)}/".startswith(f"{host.real_path(dst)}/"):
            raise SentinelError(f"{dst} cannot be replaced, as it holds the source")
        host.remove(tree.removable(dst))
    tree.copy_tree(host, src, dst, UNCHANGED, preserve=True)
    return True


@function("changes", example="file.rename /tmp/dropper /var/quarantine/dropper")
def rename(ctx: Context, src: AbsolutePath, dst: AbsolutePath) -> bool:
    """Move or rename a file or a folder."""
    tree.move(ctx.host, tree.removable(src), dst)
    return True


@function("changes", idempotent=True, example="file.symlink /srv/app/v2 /srv/app/current")
def symlink(
    ctx: Context, src: AnyPath, path: AbsolutePath, force: bool = False, atomic: bool = False
) -> bool:
    """Make `path` a link to `src`. With `force` or `atomic`, another link there is replaced."""
    if found := ctx.host.stat(path, follow=False):
        if found.kind != "link":
            raise SentinelError(f"{path} exists, and is not a link")
        if ctx.host.link_target(path) != src and not (force or atomic):
            raise SentinelError(f"{path} is a link to something else", hint="set force")
    ctx.host.link(path, src)
    return True
