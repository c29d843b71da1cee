"""Steps that several file states share: making and cleaning folders, and clearing a path."""

import fnmatch
import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Annotated

from sentinel.functions.states.engine import CLAIMED_PATHS
from sentinel.host.system import file_tree as tree
from sentinel.host.system.file_arguments import compile_regex
from sentinel.host.system.file_tree import removable
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import between
from sentinel.plugin.context import Context
from sentinel.plugin.host import FileInfo, Host, Ownership, path_to_change
from sentinel.plugin.states import Change

Depth = Annotated[int, between(0, 1000)]


def _claimed(ctx: Context) -> set[str]:
    paths: set[str] = ctx.job_cache.setdefault(CLAIMED_PATHS, set())
    return paths


def claim(ctx: Context, path: str) -> None:
    """Keep a later `clean` in this run from removing the path."""
    _claimed(ctx).add(os.path.normpath(path))


def matches_any(path: str, patterns: Sequence[str] | None) -> bool:
    """Whether a path matches any glob, or any regular expression after `E@`."""
    return any(
        compile_regex(pattern[2:]).search(path)
        if pattern.startswith("E@")
        else fnmatch.fnmatchcase(path, pattern)
        for pattern in patterns or ()
    )


def unmanaged_paths(
    ctx: Context, top: str, exclude_pat: Sequence[str] | None, expected: Collection[str] = ()
) -> list[str]:
    """Return what `clean` removes. An `expected` folder stays, but is cleaned too."""
    if ctx.host.real_path(top) == "/":
        raise Invalid("/ cannot be cleaned", hint="name a folder below it")

    def below(folder: str) -> Iterator[tuple[str, bool]]:
        """Yield each path, and whether it stays."""
        for name in ctx.host.names_in(folder):
            path = os.path.join(folder, name)
            managed = path in _claimed(ctx) and path not in expected
            if managed or matches_any(os.path.relpath(path, top), exclude_pat):
                yield path, True
            else:
                found = ctx.host.stat(path, follow=False)
                inside = list(below(path)) if found and found.kind == "directory" else []
                stays = path in expected or any(kept for _, kept in inside)
                yield from inside if stays else ()
                yield path, stays

    return [path for path, stays in below(top) if not stays]


def by_path(path: str, changes: Iterator[Change]) -> Iterator[Change]:
    return (change._replace(shown={path: change.shown}) for change in changes)


def plan_new_folder(host: Host, path: str, wanted: Ownership) -> Iterator[Change]:
    make = partial(tree.make_folders, host, path, wanted)
    yield Change(f"create the folder {path}", {path: {"directory": "new"}}, make)


def plan_folder(host: Host, path: str, wanted: Ownership) -> Iterator[Change]:
    if found := host.stat(path):
        if found.kind != "directory":
            raise SentinelError(f"{path} is not a folder")
        changes = tree.plan_ownership(host, path_to_change(host, path), found, wanted)
        yield from by_path(path, changes)
    else:
        yield from plan_new_folder(host, path, wanted)


def plan_removal(ctx: Context, folder: str, paths: list[str]) -> Iterator[Change]:
    def remove_all() -> None:
        for path in paths:
            ctx.host.remove(path)

    if paths:
        yield Change(f"clean {folder}", {"removed": paths}, remove_all)


def plan_clearing(
    host: Host, path: str, found: FileInfo, force: bool, backupname: str | None
) -> Iterator[Change]:
    """Move or remove what is in a state's way, as `backupname` and `force` allow."""
    path = removable(path)
    if backupname:
        backup = removable(os.path.join(os.path.dirname(path), backupname))
        if host.stat(backup, follow=False):
            if not force:
                raise SentinelError(f"{backup} exists already", hint="set force to replace it")
            yield Change(f"remove {backup}", {}, lambda: host.remove(backup))
        yield Change(f"move {path} to {backup}", {}, lambda: host.rename(path, backup))
    elif force:
        yield Change(f"remove {path}", {}, lambda: host.remove(path))
    else:
        noun = "special file" if found.kind == "other" else found.kind
        raise SentinelError(f"a {noun} is in the way at {path}", hint="set force or backupname")
