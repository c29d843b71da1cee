"""Helpers for templates."""

import posixpath
from typing import Any

from sentinel.model import nested_data
from sentinel.model.errors import Invalid, NoAnswer
from sentinel.model.kinds import FunctionName, coerce
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY, in_pillar=True)


@function("reads", example="slsutil.merge '{a: 1}' '{b: 2}'")
def merge(
    ctx: Context,
    obj_a: Any,
    obj_b: Any,
    strategy: nested_data.Strategy | None = "smart",
    merge_lists: bool = False,
) -> Any:
    """Return a new mapping, with the second merged over the first."""
    return nested_data.merge(obj_a, obj_b, strategy or "smart", merge_lists)


@function("reads", example="slsutil.merge_all '[{a: 1}, {b: 2}]'")
def merge_all(
    ctx: Context,
    lst: list[Any],
    strategy: nested_data.Strategy = "smart",
    merge_lists: bool = False,
) -> Any:
    """Merge a list of mappings in order."""
    merged: Any = {}
    for each in lst:
        merged = nested_data.merge(merged, each, strategy, merge_lists)
    return merged


@function("reads", example="slsutil.update '{a: 1}' '{b: 2}'")
def update(
    ctx: Context, dest: Any, upd: Any, recursive_update: bool = True, merge_lists: bool = False
) -> Any:
    """Merge the second mapping into the first, which is itself changed."""
    if recursive_update:
        return nested_data.update(dest, upd, merge_lists=merge_lists)
    dest.update(upd)
    return dest


@function("reads", example="slsutil.serialize json '{a: 1}'")
def serialize(ctx: Context, /, serializer: str, obj: Any, **options: Any) -> str:
    """Write a value as yaml or json. Options are those of `yaml.dump` or `json.dumps`."""
    from sentinel.core.render.serialisers import serialise

    return serialise(serializer, obj, **options)


@function("reads", example="slsutil.deserialize yaml 'a: 1'")
def deserialize(ctx: Context, serializer: str, stream_or_string: str) -> Any:
    """Read yaml or json."""
    from sentinel.core.render.serialisers import deserialise

    return deserialise(serializer, stream_or_string)


@function("reads", secret_return=True, example="slsutil.renderer salt://app/map.yaml")
def renderer(
    ctx: Context,
    /,
    path: FunctionName | None = None,
    string: FunctionName | None = None,
    default_renderer: str = "jinja|yaml",
    **variables: Any,
) -> Any:
    """Render a file or text with Jinja, YAML or both."""
    from sentinel.core.render.serialisers import without_places
    from sentinel.core.render.sls import render_source
    from sentinel.host.system.file_sources import check_template_origin, check_template_text
    from sentinel.model.values import to_text

    if (path is None) == (string is None):
        raise Invalid("give `path` or `string`")
    check_template_origin(ctx, path or "")
    check_template_text(string)
    if path and path.startswith("salt://"):
        if not (file := ctx.files.find(path, ctx.scope.saltenv)):
            raise NoAnswer(f"there is no file {path}")
        string = to_text(b"".join(file.chunks()))
    source = to_text(ctx.host.read(str(path))) if string is None else string
    name = path or "string"
    if not source.startswith("#!"):
        if default_renderer == "jinja":
            return ctx.render(source, name, variables)
        if "jinja" not in default_renderer:
            source = f"#!{default_renderer}\n{source}"
    return without_places(render_source(ctx, source, name.removeprefix("salt://"), name, variables))


@function("reads", example="slsutil.boolstr true yes no")
def boolstr(ctx: Context, value: Any, true: Any = "true", false: Any = "false") -> Any:
    """Return the argument `true` if the value is true, and otherwise the argument `false`."""
    return true if value else false


@function("reads", example="slsutil.file_exists app/map.jinja")
def file_exists(ctx: Context, path: str, saltenv: str | None = None) -> bool:
    """Tell whether the file server has a file."""
    return ctx.files.find(path, saltenv or ctx.scope.saltenv) is not None


@function("reads", example="slsutil.dir_exists app/files")
def dir_exists(ctx: Context, path: str, saltenv: str | None = None) -> bool:
    """Tell whether the file server has a folder."""
    return bool(ctx.files.list_folders(path, saltenv or ctx.scope.saltenv))


@function("reads", example="slsutil.findup app/config map.jinja")
def findup(ctx: Context, startpath: str, filenames: Any, saltenv: str | None = None) -> str:
    """Return the first of these files in a folder of the file server, or in one above it."""
    steps = [step for step in startpath.split("/") if step]
    for depth in range(len(steps), -1, -1):
        for name in coerce(filenames, list[str]):
            path = posixpath.join(*steps[:depth], name)
            if ctx.files.find(path, saltenv or ctx.scope.saltenv):
                return path
    raise NoAnswer(f"there is no {filenames} in {startpath} or above it")
