"""A folder copied from the file server."""

import os
from collections.abc import Iterable, Iterator

from sentinel.functions.states.library.file._folders import (
    Depth,
    by_path,
    claim,
    matches_any,
    plan_folder,
    plan_new_folder,
    plan_removal,
    unmanaged_paths,
)
from sentinel.host.system import file_arguments as kinds
from sentinel.host.system import file_tree as tree
from sentinel.host.system.file_content import WriteOptions, find_file, plan_content
from sentinel.host.system.file_sources import Content, encode, find_source, render_source
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.context import Context
from sentinel.plugin.states import Changes, state


def _served_folder(ctx: Context, sources: list[tuple[str, str | None]]) -> str:
    for url, _ in sources:
        if not url.startswith("salt://"):
            raise Invalid(f"{url} is not a salt:// URL")
        saltenv = ctx.scope.saltenv
        if ctx.files.list_files(url, saltenv) or ctx.files.list_folders(url, saltenv):
            return url
    urls = ", ".join(url for url, _ in sources)
    raise SentinelError(f"no such folder in the environment {ctx.scope.saltenv}: {urls}")


def _of_wrong_kind(ctx: Context, files: Iterable[str], folders: Iterable[str]) -> list[str]:
    """Return the paths that have a folder in place of a file, or a file in place of a folder."""
    return [
        path
        for paths, wrong in ((files, "directory"), (folders, "file"))
        for path in sorted(paths)
        if (found := ctx.host.stat(path, follow=False)) and found.kind == wrong
    ]


@state(example="file.recurse /etc/app source=salt://app/files clean=true")
def recurse(
    ctx: Context,
    name: AbsolutePath,
    source: kinds.Sources,
    clean: bool = False,
    user: str | None = None,
    group: str | None = None,
    dir_mode: kinds.Mode | None = None,
    file_mode: kinds.ModeOrKeep | None = None,
    template: kinds.Template = False,
    context: kinds.Variables | None = None,
    replace: bool = True,
    defaults: kinds.Variables | None = None,
    include_empty: bool = False,
    backup: kinds.Backup = False,
    include_pat: list[str] | None = None,
    exclude_pat: list[str] | None = None,
    maxdepth: Depth | None = None,
    makedirs: bool = True,
    show_changes: bool = True,
    keep_source: bool = True,
) -> Changes:
    """Copy a folder from the file server. Patterns are globs, or regular expressions after E@."""
    host, name, url = ctx.host, os.path.normpath(name), _served_folder(ctx, source)
    top, mark, environment = url.removeprefix("salt://").partition("?")
    owner = tree.find_ownership(host, user, group, None)

    def chosen(served: list[str]) -> Iterator[tuple[str, str]]:
        for path in served:
            inner = os.path.relpath(f"/{path}", f"/{top}")
            included = not include_pat or matches_any(inner, include_pat)
            shallow = maxdepth is None or inner.count("/") <= maxdepth
            if included and shallow and not matches_any(inner, exclude_pat):
                yield os.path.normpath(f"{name}/{inner}"), f"salt://{path}{mark}{environment}"

    files = dict(chosen(ctx.files.list_files(url, ctx.scope.saltenv)))
    empty = dict(chosen(ctx.files.list_folders(url, ctx.scope.saltenv))) if include_empty else {}
    folders = {name}
    for path in [*map(os.path.dirname, files), *empty]:
        folder = path
        while folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    wrong_kind = _of_wrong_kind(ctx, files, folders - {name}) if clean else []
    if clean and tree.is_folder(host, name):
        unmanaged = unmanaged_paths(ctx, name, exclude_pat, {*files, *folders})
        yield from plan_removal(ctx, name, unmanaged + wrong_kind)
    yield from tree.plan_parent(host, name, makedirs, owner._replace(mode=dir_mode))
    for folder in sorted(folders):
        if folder != name and (entry := host.stat(folder, follow=False)) and entry.kind == "link":
            raise SentinelError(f"{folder} is a link, and the source has a folder there")
        plan = plan_new_folder if folder in wrong_kind else plan_folder
        yield from plan(host, folder, owner._replace(mode=dir_mode))
    for path, file_url in files.items():
        content = find_source(ctx, file_url)
        wanted = owner._replace(mode=content.mode if file_mode == "keep" else file_mode)
        found = None if path in wrong_kind else find_file(host, path, follow=False)[1]
        if found and not replace:
            yield from by_path(path, tree.plan_ownership(host, path, found, wanted))
            continue
        if template:
            mode = None if wanted.mode is None else kinds.octal(wanted.mode)
            about = {"name": path, "user": user, "group": group, "mode": mode, "attrs": None}
            text = render_source(ctx, content, about, defaults, context)
            content = Content.of(encode(text, None))
        options = WriteOptions(show_changes, backup)
        yield from by_path(path, plan_content(ctx, path, found, content, wanted, options))
    for path in [*files, *empty]:
        claim(ctx, path)
