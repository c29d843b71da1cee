"""Compiles one minion's pillar: the files that the top file gives it, merged in order."""

from typing import Any

import msgspec

from sentinel.core.config.schema import build
from sentinel.core.render.serialisers import plain
from sentinel.core.render.sls import (
    MAX_INCLUDE_DEPTH,
    Sls,
    locate,
    matching_top_entries,
    not_found,
    render_sls,
)
from sentinel.model.errors import Invalid, Place
from sentinel.model.kinds import coerce
from sentinel.model.nested_data import Strategy, merge
from sentinel.model.values import Data
from sentinel.plugin.context import Context


class _Inclusion(msgspec.Struct):
    #: Variables for the included template.
    defaults: Data = {}
    #: Where its data goes, such as `a:b`.
    key: str = ""


class _Compiler:
    def __init__(self, ctx: Context, strategy: Strategy, merge_lists: bool) -> None:
        self._ctx = ctx
        self._strategy = strategy
        self._merge_lists = merge_lists

    def _merged(self, earlier: Data, later: Data) -> Data:
        result: Data = merge(earlier, later, self._strategy, self._merge_lists)
        return result

    def compile(self) -> Data:
        pillar: Data = {}
        done: set[tuple[str, str]] = set()
        for assignment in matching_top_entries(self._ctx):
            for name in assignment.names:
                found = locate(self._ctx.files, name, assignment.saltenv)
                if not found and not assignment.ignore_missing:
                    raise not_found(name, assignment.saltenv, assignment.at)
                for sls in found:
                    if (sls.saltenv, sls.path) not in done:
                        done.add((sls.saltenv, sls.path))
                        pillar = self._merged(pillar, self._load(sls, {}, ()))
        return pillar

    def _load(self, sls: Sls, variables: Data, above: tuple[str, ...]) -> Data:
        """A file's own data wins over what it includes."""
        tree, data = render_sls(self._ctx, sls, variables), Data()
        at, above = tree.places.get("include", tree.at), (*above, sls.path)
        if len(above) > MAX_INCLUDE_DEPTH:
            raise Invalid(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep", at=at)
        for item in coerce(tree.pop("include", None) or [], list[Any]):
            for name, options in item.items() if isinstance(item, dict) else [(item, None)]:
                try:
                    how = build(_Inclusion, options or {})
                    data = self._merged(data, self._included(sls, str(name), how, above, at))
                except Invalid as error:
                    raise error.within(at=at) from None
        return self._merged(data, plain(tree))

    def _included(
        self, sls: Sls, name: str, how: _Inclusion, above: tuple[str, ...], at: Place
    ) -> Data:
        if not (found := locate(self._ctx.files, sls.absolute(name), sls.saltenv)):
            raise not_found(sls.absolute(name), sls.saltenv, at)
        data: Data = {}
        for other in found:
            if other.path not in above:
                data = self._merged(data, self._load(other, plain(how.defaults), above))
        for key in reversed(how.key.split(":") if how.key else []):
            data = {key: data}
        return data


def compile_pillar(ctx: Context, strategy: Strategy, merge_lists: bool) -> Data:
    return _Compiler(ctx, strategy, merge_lists).compile()
