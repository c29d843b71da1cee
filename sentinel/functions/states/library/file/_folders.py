"""Steps that `directory` and `recurse` share."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

from sentinel.functions.states.library.file._clean import remove_all
from sentinel.host.system import file_tree as tree
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import between
from sentinel.plugin.context import Context
from sentinel.plugin.host import Host, Ownership, path_to_change
from sentinel.plugin.states import Change

Depth = Annotated[int, between(0, 1000)]


def by_path(path: str, changes: Iterator[Change]) -> Iterator[Change]:
    return (change._replace(shown={path: change.shown}) for change in changes)


def plan_new_folder(host: Host, path: str, wanted: Ownership) -> Iterator[Change]:
    make = partial(tree.make_folders, host, path, wanted)
    yield Change(f"create the folder {path}", {path: {"directory": "new"}}, make)


def plan_folder(host: Host, path: str, wanted: Ownership) -> Iterator[Change]:
    if found := host.stat(path):
        if found.kind != "directory":
            raise SentinelError(f"{path} is not a folder")
        yield from by_path(
            path, tree.plan_ownership(host, path_to_change(host, path), found, wanted)
        )
    else:
        yield from plan_new_folder(host, path, wanted)


def plan_removal(ctx: Context, folder: str, paths: list[str]) -> Iterator[Change]:
    if paths:
        yield Change(f"clean {folder}", {"removed": paths}, partial(remove_all, ctx, paths))
