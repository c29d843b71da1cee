"""The data that the master keeps for this minion. Each job fetches it again."""

from typing import Any

from sentinel.functions.modules import _lookup
from sentinel.model import nested_data
from sentinel.model.errors import Invalid
from sentinel.model.values import Data, traverse
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(secret_return=True, never_forwarded=True, proxies=ANY_PROXY, in_pillar=True)


@function("reads", example="pillar.get db:host localhost")
def get(
    ctx: Context,
    key: str,
    default: Any = "",
    merge: bool = False,
    merge_nested_lists: bool | None = None,
    delimiter: str = ":",
) -> Any:
    """Return one value. With `merge`, it is merged over a default mapping or added to a list."""
    value = traverse(ctx.pillar, key, default, delimiter)
    if merge and isinstance(default, dict) and isinstance(value, dict):
        return nested_data.merge(default, value, merge_lists=bool(merge_nested_lists))
    if merge and isinstance(default, list) and isinstance(value, list):
        return [*default, *(item for item in value if item not in default)]
    return value


@function("reads", example="pillar.item db users")
def item(ctx: Context, *names: str, default: Any = "", delimiter: str = ":") -> Data:
    """Return the named values."""
    return {name: traverse(ctx.pillar, name, default, delimiter) for name in names}


@function("reads", example="pillar.items")
def items(ctx: Context, *names: str) -> Data:
    """Return all of pillar, or the named values."""
    return {name: traverse(ctx.pillar, name, "") for name in names} if names else ctx.pillar


@function("reads", example="pillar.raw db")
def raw(ctx: Context, key: str | None = None) -> Any:
    """Return all of pillar, or what is under one top-level key."""
    return ctx.pillar.get(key, {}) if key else ctx.pillar


@function("reads", secret_return=False, example="pillar.ls")
def ls(ctx: Context) -> list[str]:
    """Return the top-level keys."""
    return list(ctx.pillar)


@function("reads", secret_return=False, example="pillar.keys users")
def keys(ctx: Context, key: str, delimiter: str = ":") -> list[Any]:
    """Return the keys of a mapping in pillar."""
    if not isinstance(value := traverse(ctx.pillar, key, None, delimiter), dict):
        raise Invalid(f"pillar has no mapping at {key}")
    return list(value)


@function("reads", example="pillar.filter_by '{web: 80, db: 5432}' role")
def filter_by(
    ctx: Context,
    lookup_dict: Any,
    pillar: str,
    merge: Any = None,
    default: Any = "default",
    base: Any = None,
) -> Any:
    """Choose an entry as grains.filter_by does, but by a value in pillar."""
    return _lookup.filter_by(lookup_dict, traverse(ctx.pillar, pillar, []), merge, default, base)
