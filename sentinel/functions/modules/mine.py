"""The Mine: values that minions publish for each other. Every minion can read all of it."""

from typing import Any

from sentinel.model.errors import Invalid, brief, within
from sentinel.model.kinds import FunctionName
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY, in_pillar=True)

_NOT_SUPPORTED = ("allow_tgt", "allow_tgt_type")


def _run(ctx: Context, name: str, args: list[Any], kwargs: Data) -> Any:
    for key in kwargs.keys() & _NOT_SUPPORTED:
        raise Invalid(f"{key} is not supported", hint="keep secrets in pillar, not in the Mine")
    return ctx.call(kwargs.pop("mine_function", name), *args, **kwargs)


@function("reads", policy="always", example="mine.collect")
def collect(ctx: Context) -> Data:
    """Run the `mine_functions` of the settings and of pillar, and publish nothing."""
    wanted = {**(ctx.pillar.get("mine_functions") or {}), **ctx.options.get("mine_functions", {})}
    values = {}
    for name, spec in wanted.items():
        items = spec if isinstance(spec, list) else [] if spec is None else [spec]
        kwargs = {k: v for item in items if isinstance(item, dict) for k, v in item.items()}
        with within(f"mine_functions: {brief(name)}"):
            values[name] = _run(ctx, name, [i for i in items if not isinstance(i, dict)], kwargs)
    return values


@function("changes", idempotent=True, policy="always", example="mine.update")
def update(ctx: Context, clear: bool = False) -> bool:
    """Publish the values of `mine_functions`. With `clear`, remove all others."""
    if (values := ctx.call("mine.collect")) or clear:
        ctx.upstream.mine_put(values, None if clear else [])
    return True


@function("changes", example="mine.send addresses mine_function=network.ip_addrs")
def send(
    ctx: Context,
    /,
    name: FunctionName,
    *args: Any,
    mine_function: FunctionName | None = None,
    **kwargs: Any,
) -> bool:
    """Publish what a function returns, under its own name or another."""
    value = _run(ctx, mine_function or name, list(args), kwargs)
    ctx.upstream.mine_put({name: value}, [])
    return True


@function("reads", example="mine.get 'web*' network.ip_addrs")
def get(
    ctx: Context,
    tgt: Any,
    fun: str,
    tgt_type: str = "glob",
    exclude_minion: bool = False,
    expr_form: str | None = None,
) -> Data:
    """Return one published value from each minion that a target names."""
    found = ctx.upstream.mine_get(tgt, expr_form or tgt_type, fun)
    return {name: value for name, value in found.items() if not (exclude_minion and name == ctx.id)}


@function("changes", idempotent=True, example="mine.delete network.ip_addrs")
def delete(ctx: Context, fun: str) -> bool:
    """Remove one of this minion's published values."""
    ctx.upstream.mine_put({}, [fun])
    return True


@function("changes", idempotent=True, example="mine.flush")
def flush(ctx: Context) -> bool:
    """Remove all of this minion's published values."""
    ctx.upstream.mine_put({}, None)
    return True
