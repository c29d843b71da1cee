"""Tests whether a target matches this minion."""

from typing import Any

from sentinel.core.targeting.escape import literal_target
from sentinel.core.targeting.matching import compile_target
from sentinel.model import nested_data
from sentinel.model.errors import Invalid, brief
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY, in_pillar=True)


class _Renamed:
    """This minion under another id."""

    def __init__(self, ctx: Context, minion_id: str) -> None:
        self._ctx = ctx
        self.id = minion_id

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx, name)


def _matches(
    ctx: Context, target: Any, target_type: str, minion_id: str | None = None, delimiter: str = ":"
) -> bool:
    target = literal_target(target, target_type)
    matcher = compile_target(
        target, target_type, lambda: ctx.upstream.targeting.nodegroups, delimiter
    )
    return matcher(_Renamed(ctx, minion_id) if minion_id else ctx)


@function("reads", example="match.check webservers nodegroup")
def check(ctx: Context, tgt: Any, tgt_type: str = "glob") -> bool:
    """Return whether a target of any type matches this minion."""
    return _matches(ctx, tgt, tgt_type)


@function("reads", example="match.glob 'web*'")
def glob(ctx: Context, tgt: str, minion_id: str | None = None) -> bool:
    """Return whether the minion's id matches a glob."""
    return _matches(ctx, tgt, "glob", minion_id)


@function("reads", example="match.list web1,web2")
def list_(ctx: Context, tgt: Any, minion_id: str | None = None) -> bool:
    """Return whether the minion's id is in a list."""
    return _matches(ctx, tgt, "list", minion_id)


@function("reads", example="match.pcre 'web[0-9]+'")
def pcre(ctx: Context, tgt: str, minion_id: str | None = None) -> bool:
    """Return whether the start of the minion's id matches a regular expression."""
    return _matches(ctx, tgt, "pcre", minion_id)


@function("reads", example="match.ipcidr 192.0.2.0/24")
def ipcidr(ctx: Context, tgt: str) -> bool:
    """Return whether one of this host's addresses is in a network."""
    return _matches(ctx, tgt, "ipcidr")


@function("reads", example="match.grain 'os:Deb*'")
def grain(ctx: Context, tgt: str, delimiter: str = ":") -> bool:
    """Return whether a grain matches a glob."""
    return _matches(ctx, tgt, "grain", delimiter=delimiter)


@function("reads", example="match.grain_pcre 'os:(Debian|Ubuntu)'")
def grain_pcre(ctx: Context, tgt: str, delimiter: str = ":") -> bool:
    """Return whether a grain matches a regular expression."""
    return _matches(ctx, tgt, "grain_pcre", delimiter=delimiter)


@function("reads", example="match.pillar 'role:web*'")
def pillar(ctx: Context, tgt: str, delimiter: str = ":") -> bool:
    """Return whether a pillar value matches a glob."""
    return _matches(ctx, tgt, "pillar", delimiter=delimiter)


@function("reads", example="match.pillar_pcre 'role:(web|db)'")
def pillar_pcre(ctx: Context, tgt: str, delimiter: str = ":") -> bool:
    """Return whether a pillar value matches a regular expression."""
    return _matches(ctx, tgt, "pillar_pcre", delimiter=delimiter)


@function("reads", example="match.compound 'web* and G@os:Debian'")
def compound(ctx: Context, tgt: Any, minion_id: str | None = None) -> bool:
    """Return whether a compound target matches this minion."""
    return _matches(ctx, tgt, "compound", minion_id)


@function("reads", example="match.filter_by '{web*: 80, default: 22}'")
def filter_by(
    ctx: Context,
    lookup: Any,
    tgt_type: str = "compound",
    minion_id: str | None = None,
    merge: Any = None,
    merge_lists: bool = False,
    default: str = "default",
) -> Any:
    """Return the value under the first key that names this minion, or else under `default`."""
    for target, value in _require_mapping(lookup).items():
        if _matches(ctx, target, tgt_type, minion_id):
            if not merge:
                return value
            return nested_data.merge(value or {}, merge, merge_lists=merge_lists)
    return lookup.get(default)


@function("reads", example="match.search_by '{web: [web*], db: [db1, db2]}'")
def search_by(
    ctx: Context, lookup: Any, tgt_type: str = "compound", minion_id: str | None = None
) -> list[str] | None:
    """Return a key for each target in its list that names this minion; nothing if none does."""
    found = [
        key
        for key, targets in _require_mapping(lookup).items()
        for target in (targets if isinstance(targets, list) else [targets])
        if _matches(ctx, target, tgt_type, minion_id)
    ]
    return found or None


def _require_mapping(lookup: Any) -> Data:
    if not isinstance(lookup, dict):
        raise Invalid(f"lookup: expected a mapping, got {brief(lookup)}")
    return lookup
