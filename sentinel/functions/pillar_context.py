"""What a pillar template is handed. It sees one minion's grains, and may only read."""

from pathlib import Path
from typing import NoReturn

from sentinel.bus.fileserver.roots import Roots
from sentinel.core.config.settings import Paths, SharedSettings
from sentinel.functions.context import BaseContext, salt_options
from sentinel.functions.pillar import compile_pillar
from sentinel.model.errors import Refused
from sentinel.model.values import Data, on_one_line
from sentinel.plugin.context import JobInfo, Upstream
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import find_function


def find_for_pillar(name: str) -> Function:
    """Pillar is rendered on the master, with grains that a minion claims, so little may run."""
    function = find_function("local", name)
    if function.effect != "reads" or not function.safety.in_pillar:
        raise Refused(f"{name} cannot be called while pillar is rendered")
    return function


class _PillarContext(BaseContext):
    def __init__(
        self, paths: Paths, settings: SharedSettings, minion: str, grains: Data, upstream: Upstream
    ) -> None:
        super().__init__(minion, JobInfo())
        self._paths = paths
        self._settings = settings
        self._given = (grains, upstream)
        self._roots = Roots(paths.roots(settings.pillar_roots))
        self._pillar = {}

    def _load_grains(self) -> Data:
        # A line break would let a grain add lines of its own to the YAML.
        return {**on_one_line(self._given[0]), "id": self.id}

    def _load_upstream(self) -> Upstream:
        return self._given[1]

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
    context = _PillarContext(paths, settings, minion, grains, upstream)
    return compile_pillar(
        context, settings.pillar_source_merging_strategy, settings.pillar_merge_lists
    )
