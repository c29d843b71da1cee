"""States about whether something is at a path."""

import os
from functools import partial

from sentinel.functions.states.library.file.folders import plan_clearing
from sentinel.host.system import file_tree as tree
from sentinel.host.system.file_arguments import AnyPath, Mode
from sentinel.host.system.file_sources import digest_of
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.context import Context
from sentinel.plugin.host import Ownership
from sentinel.plugin.states import Change, Changes, NotYet, state


@state(example="file.absent /etc/cron.d/old")
def absent(ctx: Context, name: AbsolutePath) -> Changes:
    """Remove a file, a link, or a folder with all that is in it."""
    if ctx.host.stat(path := tree.removable(name), follow=False):
        yield Change(f"remove {path}", {"removed": name}, lambda: ctx.host.remove(path))


@state(example="file.exists /etc/hosts")
def exists(ctx: Context, name: AbsolutePath) -> Changes:
    """Fail unless the path exists."""
    if not ctx.host.exists(name):
        raise NotYet(f"{name} does not exist")
    yield f"{name} exists"


@state(example="file.missing /etc/nologin")
def missing(ctx: Context, name: AbsolutePath) -> Changes:
    """Fail if the path exists."""
    if ctx.host.exists(name):
        raise NotYet(f"{name} exists")
    yield f"{name} is missing"


@state(example="file.symlink /etc/localtime target=/usr/share/zoneinfo/UTC force=true")
def symlink(
    ctx: Context,
    name: AbsolutePath,
    target: AnyPath,
    force: bool = False,
    backupname: AnyPath | None = None,
    makedirs: bool = False,
    user: str | None = None,
    group: str | None = None,
    mode: Mode | None = None,
    atomic: bool = True,
) -> Changes:
    """Make a symbolic link. `mode` is for folders that `makedirs` makes.

    A link always takes the place of another in one step, whatever `atomic` says.
    """
    host, name = ctx.host, os.path.normpath(name)
    wanted = tree.with_own_group(host, tree.find_ownership(host, user, group, None))
    found = host.stat(name, follow=False)
    if not found:
        yield from tree.plan_parent(host, name, makedirs, wanted._replace(mode=mode))
    elif found.kind != "link":
        if backupname or not force or found.kind == "directory":
            yield from plan_clearing(host, name, found, force, backupname)
    elif os.path.normpath(host.link_target(name)) == os.path.normpath(target):
        if tree.differences(host, found, wanted):
            shown = {"ownership": f"{user or ''}:{group or ''}"}
            apply = partial(host.set_ownership, name, wanted)
            yield Change(f"set the owner of {name}", shown, apply)
        return

    def link() -> None:
        host.link(name, target)
        host.set_ownership(name, wanted)

    yield Change(f"link {name} to {target}", {"new": name}, link)


@state(example="file.touch /var/log/app.log")
def touch(
    ctx: Context,
    name: AbsolutePath,
    atime: float | None = None,
    mtime: float | None = None,
    makedirs: bool = False,
) -> Changes:
    """Create an empty file, or set a file's times. With no time given, each run is a change."""
    if not (found := ctx.host.stat(name)):
        yield from tree.plan_parent(ctx.host, name, makedirs)
    elif (atime, mtime) in ((found.atime, found.mtime), (found.atime, None), (None, found.mtime)):
        return
    shown = {"touched" if found else "new": name}
    yield Change(f"touch {name}", shown, lambda: ctx.host.touch(name, atime, mtime))


@state(example="file.copy /etc/app.conf source=/usr/share/app/example.conf")
def copy(
    ctx: Context,
    name: AbsolutePath,
    source: AbsolutePath,
    force: bool = False,
    makedirs: bool = False,
    preserve: bool = False,
    user: str | None = None,
    group: str | None = None,
    mode: Mode | None = None,
    dir_mode: Mode | None = None,
    subdir: bool = False,
) -> Changes:
    """Copy a file or a folder on this host. What is there already is replaced only with `force`."""
    host = ctx.host
    if not (original := host.stat(source)):
        raise NotYet(f"{source} does not exist")
    if subdir and original.kind == "file":
        name = os.path.join(name, os.path.basename(source))
    name = tree.removable(name)
    wanted = Ownership() if preserve else tree.find_ownership(host, user, group, mode)
    wanted = tree.with_own_group(host, wanted)
    found = host.stat(name, follow=False)
    if not found:
        folder_mode = tree.searchable(mode) if dir_mode is None else dir_mode
        yield from tree.plan_parent(host, name, makedirs, wanted._replace(mode=folder_mode))
    elif not force:
        yield f"{name} exists, and force is not set"
        return
    elif _fingerprint(ctx, name) == _fingerprint(ctx, source):
        if found.kind == "file":
            yield from tree.plan_ownership(host, name, found, wanted)
        return
    elif "directory" in (found.kind, original.kind):
        if host.real_path(source).startswith(f"{host.real_path(name)}/"):
            raise SentinelError(f"{name} cannot be replaced, as it holds the source")
        yield from plan_clearing(host, name, found, True, None)
    apply = partial(tree.copy_tree, host, source, name, wanted, preserve=preserve)
    yield Change(f"copy {source} to {name}", {name: source}, apply)


@state(example="file.rename /etc/app/app.conf source=/etc/app.conf")
def rename(
    ctx: Context,
    name: AbsolutePath,
    source: AbsolutePath,
    force: bool = False,
    makedirs: bool = False,
) -> Changes:
    """Move a file or a folder, if it is still there. It replaces another only with `force`."""
    host, name, source = ctx.host, tree.removable(name), tree.removable(source)
    if not (original := host.stat(source, follow=False)):
        yield f"{source} is no longer there"
        return
    old, new = (
        os.path.join(host.real_path(os.path.dirname(path)), os.path.basename(path), "")
        for path in (source, name)
    )
    if old.startswith(new) or new.startswith(old):
        raise SentinelError(f"{source} cannot be moved to {name}, as one holds the other")
    if not (found := host.stat(name, follow=False)):
        yield from tree.plan_parent(host, name, makedirs)
    elif not force:
        yield f"{name} exists, and force is not set"
        return
    elif "directory" in (found.kind, original.kind):
        yield from plan_clearing(host, name, found, True, None)
    yield Change(f"move {source} to {name}", {name: source}, lambda: tree.move(host, source, name))


def _fingerprint(ctx: Context, top: str) -> object:
    """Return a value that is equal for two files, or two trees, with the same content."""
    host = ctx.host
    if not tree.is_folder(host, top):
        return host.exists(top) and digest_of(host.chunks(top))
    readers = {"file": lambda path: digest_of(host.chunks(path)), "link": host.link_target}
    return {
        os.path.relpath(path, top): readers[found.kind](path) if found.kind in readers else None
        for path, found in tree.walk(host, top)
    }
