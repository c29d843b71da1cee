"""Merges mappings, as the map files of formulas need."""

import copy
from typing import Any

from sentinel.model import nested_data
from sentinel.model.errors import Invalid
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY, in_pillar=True)


@function("reads", example="defaults.merge '{a: 1}' '{b: 2}'")
def merge(
    ctx: Context,
    dest: Any,
    src: Any,
    merge_lists: bool = False,
    in_place: bool = True,
    convert_none: bool = True,
) -> Any:
    """Merge `src` into `dest`, which is itself changed unless `in_place` is false."""
    if convert_none and dest is None and in_place:
        raise Invalid("dest is null, so it cannot be changed in place")
    if convert_none:
        dest, src = ({} if value is None else value for value in (dest, src))
    target = dest if in_place else copy.deepcopy(dest)
    return nested_data.update(target, src, merge_lists=merge_lists)


@function("reads", example="defaults.deepcopy '{a: [1]}'")
def deepcopy(ctx: Context, source: Any) -> Any:
    """Return a copy that shares nothing with the original."""
    return copy.deepcopy(source)


@function("reads", example="defaults.update '{one: {a: 1}}' '{b: 2}'")
def update(
    ctx: Context, dest: Any, defaults: Any, merge_lists: bool = True, in_place: bool = True
) -> Any:
    """Give each mapping in `dest` the defaults that it lacks."""
    nodes = dest if in_place else copy.deepcopy(dest)
    for name, node in nodes.items():
        nodes[name] = nested_data.merge(defaults or {}, node or {}, merge_lists=merge_lists)
    return nodes
