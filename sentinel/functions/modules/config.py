"""One look-up across the minion's settings, its grains and its pillar, in that order."""

from functools import reduce
from typing import Any, Literal

from sentinel.functions.modules._lookup import ABSENT
from sentinel.model import nested_data
from sentinel.model.values import traverse
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(never_forwarded=True, proxies=ANY_PROXY, in_pillar=True)


@function("reads", secret_return=True, example="config.get openssh:port 22")
def get(
    ctx: Context,
    key: str,
    default: Any = "",
    delimiter: str = ":",
    merge: Literal["recurse", "overwrite", "smart"] | None = None,
    omit_opts: bool = False,
    omit_pillar: bool = False,
    omit_grains: bool = False,
) -> Any:
    """Return a value from the settings, else the grains, else pillar. `merge` merges all three."""
    sources = (("options", omit_opts), ("grains", omit_grains), ("pillar", omit_pillar))
    values = (
        traverse(getattr(ctx, name), key, ABSENT, delimiter) for name, omit in sources if not omit
    )
    found = (value for value in values if value is not ABSENT)
    first = next(found, default)
    if not merge or not isinstance(first, dict):
        return first
    later = (value for value in found if isinstance(value, dict))
    return reduce(lambda winner, loser: nested_data.merge(loser, winner, merge), later, first)


@function("reads", secret_return=True, never_forwarded=False, example="config.option master")
def option(ctx: Context, value: str, default: Any = "") -> Any:
    """Return a top-level key from the settings, the grains or pillar. `:` is not special."""
    sources = (getattr(ctx, name) for name in ("options", "grains", "pillar"))
    return next((source[value] for source in sources if value in source), default)
