"""Facts about the minion, with those in its `grains` file and under `grains` in its settings."""

from pathlib import Path
from typing import Any

from sentinel.functions.modules import _lookup
from sentinel.model.errors import Invalid
from sentinel.model.values import Data, normalise, traverse
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(in_pillar=True)


@function("reads", proxies=ANY_PROXY, example="grains.get os")
def get(ctx: Context, key: str, default: Any = "", delimiter: str = ":") -> Any:
    """Return one grain. `a:b` is the key `b` inside the grain `a`."""
    return traverse(ctx.grains, key, default, delimiter)


@function("reads", proxies=ANY_PROXY, example="grains.item id os")
def item(ctx: Context, *names: str, default: Any = "", delimiter: str = ":") -> Data:
    """Return the named grains."""
    return {name: traverse(ctx.grains, name, default, delimiter) for name in names}


@function("reads", proxies=ANY_PROXY, example="grains.items")
def items(ctx: Context) -> Data:
    """Return every grain."""
    return ctx.grains


@function("reads", proxies=ANY_PROXY, example="grains.ls")
def ls(ctx: Context) -> list[str]:
    """Return the grains' names."""
    return sorted(ctx.grains)


@function("reads", proxies=ANY_PROXY, example="grains.has_value role")
def has_value(ctx: Context, key: str) -> bool:
    """Tell whether a grain is there."""
    return traverse(ctx.grains, key, _lookup.ABSENT) is not _lookup.ABSENT


@function("reads", proxies=ANY_PROXY, example="grains.equals os Debian")
def equals(ctx: Context, key: str, value: Any) -> bool:
    """Tell whether a grain has this value."""
    return str(traverse(ctx.grains, key, "")) == str(value)


@function("reads", proxies=ANY_PROXY, example="grains.filter_by '{Debian: apache2, RedHat: httpd}'")
def filter_by(
    ctx: Context,
    lookup_dict: Any,
    grain: str = "os_family",
    merge: Any = None,
    default: Any = "default",
    base: Any = None,
) -> Any:
    """Return the entry whose glob matches a grain, merged over `base` and under `merge`."""
    return _lookup.filter_by(lookup_dict, traverse(ctx.grains, grain, []), merge, default, base)


def _rewrite(ctx: Context, values: Data, removed: tuple[str, ...] = ()) -> None:
    from sentinel.core.atomic_write import replace_file
    from sentinel.core.config.yamlfile import read_mapping
    from sentinel.core.files import locked
    from sentinel.core.render.serialisers import to_yaml

    path = Path(ctx.options["config_dir"], "grains")
    with locked(ctx.cache_dir / "grains.lock"):
        merged = {**(read_mapping(path) if path.exists() else {}), **values}
        kept = normalise({key: value for key, value in merged.items() if key not in removed})
        replace_file(path, f"{to_yaml(kept, default_flow_style=False)}\n".encode())
    ctx.job_cache.pop("grains", None)
    ctx.upstream.grains_changed()
    for key, value in values.items():
        if ctx.grains.get(key) != normalise(value):
            problem = f"the grain {key} is fixed by the minion's settings"
            raise Invalid(problem, hint="change it there")


@function("changes", idempotent=True, example="grains.setval role web")
def setval(ctx: Context, key: str, val: Any) -> Data:
    """Set a grain in the minion's `grains` file."""
    _rewrite(ctx, {key: val})
    return {key: val}


@function("changes", idempotent=True, example="grains.setvals '{role: web, site: a}'")
def setvals(ctx: Context, grains: Data) -> Data:
    """Set several grains."""
    _rewrite(ctx, grains)
    return grains


def _list_grain(ctx: Context, key: str) -> list[Any]:
    if not isinstance(values := ctx.grains.get(key, []), list):
        raise Invalid(f"the grain {key} is not a list")
    return values


@function("changes", idempotent=True, example="grains.append roles web")
def append(ctx: Context, key: str, val: Any) -> Data:
    """Add a value to a grain that is a list, unless it is there."""
    values = _list_grain(ctx, key)
    _rewrite(ctx, changed := {key: values if val in values else [*values, val]})
    return changed


@function("changes", idempotent=True, example="grains.remove roles web")
def remove(ctx: Context, key: str, val: Any) -> Data:
    """Remove a value from a grain that is a list."""
    _rewrite(ctx, changed := {key: [value for value in _list_grain(ctx, key) if value != val]})
    return changed


@function("changes", idempotent=True, example="grains.delkey role")
def delkey(ctx: Context, key: str) -> bool:
    """Remove a grain from the minion's `grains` file."""
    _rewrite(ctx, {}, (key,))
    return True
