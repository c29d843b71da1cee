"""`clean`: removes from a folder whatever no state accounts for."""

import fnmatch
import os
from collections.abc import Collection, Iterator, Sequence

from sentinel.functions.states.execution import CLAIMED_PATHS
from sentinel.host.system.file_arguments import compile_regex
from sentinel.model.errors import Invalid
from sentinel.plugin.context import Context


def _claimed(ctx: Context) -> set[str]:
    paths: set[str] = ctx.job_cache.setdefault(CLAIMED_PATHS, set())
    return paths


def claim(ctx: Context, path: str) -> None:
    """A later `clean` in this run leaves the path alone."""
    _claimed(ctx).add(os.path.normpath(path))


def matches_any(path: str, patterns: Sequence[str] | None) -> bool:
    """Globs, or regular expressions after `E@`."""
    return any(
        compile_regex(pattern[2:]).search(path)
        if pattern.startswith("E@")
        else fnmatch.fnmatchcase(path, pattern)
        for pattern in patterns or ()
    )


def unmanaged_paths(
    ctx: Context, top: str, exclude_pat: Sequence[str] | None, expected: Collection[str] = ()
) -> list[str]:
    """What is to be removed. An `expected` folder stays, but is cleaned too."""
    if ctx.host.real_path(top) == "/":
        raise Invalid("/ cannot be cleaned", hint="name a folder below it")

    def below(folder: str) -> Iterator[tuple[str, bool]]:
        """Each path, and whether it stays."""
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


def remove_all(ctx: Context, paths: Sequence[str]) -> None:
    for path in paths:
        ctx.host.remove(path)
