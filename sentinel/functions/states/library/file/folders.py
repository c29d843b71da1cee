"""A folder, and the owner and mode of what is in it."""

import os
from collections.abc import Iterator
from typing import Literal

from sentinel.functions.states.library.file._folders import (
    Depth,
    plan_clearing,
    plan_folder,
    plan_new_folder,
    plan_removal,
    unmanaged_paths,
)
from sentinel.host.system import file_arguments as kinds
from sentinel.host.system import file_tree as tree
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.context import Context
from sentinel.plugin.host import Host, Ownership, path_to_change
from sentinel.plugin.states import Change, Changes, state

_MOST_SHOWN = 1000
Recursed = Literal["user", "group", "mode", "ignore_files", "ignore_dirs", "silent"]


def _plan_below(
    host: Host,
    folder: str,
    wanted: Ownership,
    modes: dict[str, int | None],
    chosen: set[Recursed],
    max_depth: int | None,
) -> Iterator[Change]:
    uid, gid = wanted.uid if "user" in chosen else None, wanted.gid if "group" in chosen else None
    goals, shown = {}, {}
    for path, entry in tree.walk(host, path_to_change(host, folder), max_depth):
        goal = Ownership(uid, gid, modes.get(entry.kind) if "mode" in chosen else None)
        ignored = ("ignore_dirs" if entry.kind == "directory" else "ignore_files") in chosen
        if not ignored and (different := tree.differences(host, entry, goal)):
            goals[path], shown[path] = goal, different

    def apply() -> None:
        for path, goal in goals.items():
            # Whoever owns the tree could have put a link in place of a folder since it was read.
            if host.real_path(parent := os.path.dirname(path)) != parent:
                raise SentinelError(f"{parent} has become a link")
            host.set_ownership(path, goal)

    if goals:
        silent = "silent" in chosen or len(goals) > _MOST_SHOWN
        summary = f"set the owner or mode of {len(goals)} below {folder}"
        yield Change(summary, {"recursion": "Changes silenced"} if silent else shown, apply)


@state(example="file.directory /srv/app user=app mode=750 makedirs=true")
def directory(
    ctx: Context,
    name: AbsolutePath,
    user: str | None = None,
    group: str | None = None,
    recurse: list[Recursed] | None = None,
    max_depth: Depth | None = None,
    dir_mode: kinds.Mode | None = None,
    mode: kinds.Mode | None = None,
    file_mode: kinds.Mode | None = None,
    makedirs: bool = False,
    clean: bool = False,
    exclude_pat: list[str] | None = None,
    follow_symlinks: kinds.Off = False,
    force: bool = False,
    backupname: kinds.AnyPath | None = None,
    allow_symlink: bool = True,
    children_only: bool = False,
) -> Changes:
    """Make a folder, and set its owner and mode; with `recurse`, those of all below it too.

    `mode` stands for `dir_mode`, which is the default for `file_mode`. `clean` removes all but
    what `exclude_pat` matches and what earlier file states of the run manage. Links below it are
    never followed.
    """
    host, name, chosen = ctx.host, os.path.normpath(name), set(recurse or ())
    if {"ignore_files", "ignore_dirs"} <= chosen:
        raise Invalid("recurse takes only one of ignore_files and ignore_dirs")
    if clean and max_depth is not None:
        raise Invalid("clean and max_depth exclude each other")
    wanted = tree.find_ownership(host, user, group, mode if dir_mode is None else dir_mode)
    found = host.stat(name, follow=False)
    if not found:
        yield from tree.plan_parent(host, name, makedirs, wanted)
        yield from plan_folder(host, name, wanted)
        return
    if found.kind != "directory" and not (allow_symlink and tree.is_folder(host, name)):
        yield from plan_clearing(host, name, found, force, backupname)
        yield from plan_new_folder(host, name, wanted)
        return
    if not children_only:
        yield from plan_folder(host, name, wanted)
    unmanaged = unmanaged_paths(ctx, name, exclude_pat) if clean else []
    if chosen & {"user", "group", "mode"}:
        modes = {"directory": wanted.mode, "file": wanted.mode if file_mode is None else file_mode}
        yield from _plan_below(host, name, wanted, modes, chosen, max_depth)
    yield from plan_removal(ctx, name, unmanaged)
