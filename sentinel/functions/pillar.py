"""Compiles one minion's pillar: the files that the top file gives it, merged in order."""

from pathlib import Path
from typing import Any, NoReturn

import msgspec

from sentinel.bus.fileserver.roots import Roots
from sentinel.core.config.schema import build
from sentinel.core.config.settings import Paths, SharedSettings
from sentinel.core.render.serialisers import plain
from sentinel.core.render.sls import (
    MAX_INCLUDE_DEPTH,
    Sls,
    locate,
    matching_top_entries,
    not_found,
    render_sls,
)
from sentinel.functions.context import BaseContext, salt_options
from sentinel.model.errors import Invalid, Place, Refused, within
from sentinel.model.kinds import coerce
from sentinel.model.nested_data import merge
from sentinel.model.values import Data, on_one_line
from sentinel.plugin.context import Context, JobInfo, Upstream
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import find_function


class _Inclusion(msgspec.Struct):
    #: Variables for the included template.
    defaults: Data = {}
    #: Where its data goes, such as `a:b`.
    key: str = ""


class _Compiler:
    def __init__(self, ctx: Context, settings: SharedSettings) -> None:
        self._ctx = ctx
        self._strategy = settings.pillar_source_merging_strategy
        self._merge_lists = settings.pillar_merge_lists

    def _merge(self, earlier: Data, later: Data) -> Data:
        result: Data = merge(earlier, later, self._strategy, self._merge_lists)
        return result

    def compile(self) -> Data:
        pillar: Data = {}
        loaded: set[tuple[str, str]] = set()
        for assignment in matching_top_entries(self._ctx):
            for name in assignment.names:
                found = locate(self._ctx.files, name, assignment.saltenv)
                if not found and not assignment.ignore_missing:
                    raise not_found(name, assignment.saltenv, assignment.at)
                for sls in found:
                    if (sls.saltenv, sls.path) not in loaded:
                        loaded.add((sls.saltenv, sls.path))
                        pillar = self._merge(pillar, self._load(sls, {}, ()))
        return pillar

    def _load(self, sls: Sls, variables: Data, include_chain: tuple[str, ...]) -> Data:
        """Render a file and its includes. The file's own data overrides what it includes."""
        tree, data = render_sls(self._ctx, sls, variables), Data()
        at, include_chain = tree.places.get("include", tree.at), (*include_chain, sls.path)
        if len(include_chain) > MAX_INCLUDE_DEPTH:
            raise Invalid(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep", at=at)
        for item in coerce(tree.pop("include", None) or [], list[Any]):
            for name, options in item.items() if isinstance(item, dict) else [(item, None)]:
                with within(at=at):
                    spec = build(_Inclusion, options or {})
                    included = self._load_include(sls, str(name), spec, include_chain, at)
                    data = self._merge(data, included)
        return self._merge(data, plain(tree))

    def _load_include(
        self, sls: Sls, name: str, spec: _Inclusion, include_chain: tuple[str, ...], at: Place
    ) -> Data:
        if not (found := locate(self._ctx.files, sls.absolute(name), sls.saltenv)):
            raise not_found(sls.absolute(name), sls.saltenv, at)
        data: Data = {}
        for other in found:
            if other.path not in include_chain:
                data = self._merge(data, self._load(other, plain(spec.defaults), include_chain))
        for key in reversed(spec.key.split(":") if spec.key else []):
            data = {key: data}
        return data


def find_for_pillar(name: str) -> Function:
    """Pillar is rendered on the master, with grains that a minion claims, so little may run."""
    function = find_function("local", name)
    if function.effect != "reads" or not function.safety.in_pillar:
        raise Refused(f"{name} cannot be called while pillar is rendered")
    return function


class _PillarContext(BaseContext):
    """The context of a pillar template. It sees one minion's grains, and may only read."""

    def __init__(
        self, paths: Paths, settings: SharedSettings, minion: str, grains: Data, upstream: Upstream
    ) -> None:
        super().__init__(minion, JobInfo())
        self._paths = paths
        self._settings = settings
        self._claimed_grains, self._given_upstream = grains, upstream
        self._roots = Roots(paths.roots(settings.pillar_roots))
        self._pillar = {}

    def _load_grains(self) -> Data:
        # A line break would let a grain add lines of its own to the YAML.
        return {**on_one_line(self._claimed_grains), "id": self.id}

    def _load_upstream(self) -> Upstream:
        return self._given_upstream

    def _load_options(self) -> Data:
        return salt_options(self._paths, self._settings, self.id, "salt-master")

    def _callable(self, name: str) -> Function:
        return find_for_pillar(name)

    @property
    def files(self) -> Roots:
        return self._roots

    @property
    def cache_dir(self) -> Path:
        return self._paths.state / "cache"

    @property
    def leases(self) -> NoReturn:
        raise Refused("pillar cannot hold a lease")

    def send_event(self, tag: str, data: Data) -> None:
        raise Refused("pillar cannot send an event")


def build_pillar(
    paths: Paths, settings: SharedSettings, minion: str, grains: Data, upstream: Upstream
) -> Data:
    return _Compiler(_PillarContext(paths, settings, minion, grains, upstream), settings).compile()
