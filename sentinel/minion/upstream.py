"""Where a job's files, pillar and Mine come from: the master, or this host's own folders."""

from functools import cached_property
from typing import Any

import msgspec

from sentinel.bus import requests
from sentinel.core.secrets.masking import known_secrets, remember_secret
from sentinel.minion.grains import refresh_proxy_grains
from sentinel.minion.services import MinionServices
from sentinel.model.compliance import EnforcementLimits
from sentinel.model.errors import Invalid
from sentinel.model.values import Data, normalise
from sentinel.plugin.context import Context, Files, TargetingInfo


class RemoteUpstream:
    """Asks the master."""

    def __init__(self, services: MinionServices) -> None:
        self._targeting: TargetingInfo | None = None
        self._services = services

    def _ask(self, request: requests.MinionRequest) -> Any:
        return self._services.requests.ask(request)

    def pillar(self) -> Data:
        pillar: Data = self._with_secrets(requests.GetPillar(marked=True))
        return pillar

    def secret(self, name: str) -> Any:
        return self._with_secrets(requests.GetSecret(normalise(name)))

    def rotation(self, credential: str, run: str | None) -> Data:
        part: Data = self._with_secrets(requests.GetRotation(*normalise([credential, run])))
        return part

    def _with_secrets(self, request: requests.MinionRequest) -> Any:
        value, secrets = self._ask(request)
        for secret in secrets:
            remember_secret(secret)
        return value

    # Not cached_property: before Python 3.12 it has one lock, and all jobs would wait for one.
    @property
    def targeting(self) -> TargetingInfo:
        if not self._targeting:
            self._targeting = msgspec.convert(self._ask(requests.GetTargetingInfo()), TargetingInfo)
        return self._targeting

    @cached_property
    def files(self) -> Files:
        from sentinel.bus.fileserver.cache import MasterFiles

        folder = self._services.cache_dir / "files"
        return MasterFiles(self._ask, folder, lambda: self.targeting.environments)

    def mine_get(self, target: Any, target_type: str, name: str) -> Data:
        values: Data = self._ask(requests.GetMine(*normalise([target, target_type, name])))
        return values

    def mine_put(self, values: Data, removed: list[str] | None) -> None:
        self._ask(requests.UpdateMine(*known_secrets().mask(normalise([values, removed]))))

    def grains_changed(self) -> None:
        refresh_proxy_grains(self._services.config)
        self._services.requests.renew()

    def enforcement_limits(self) -> EnforcementLimits:
        return msgspec.convert(self._ask(requests.GetEnforcementLimits()), EnforcementLimits)


class LocalUpstream:
    """Reads this host's own folders, as for `call --local`."""

    def __init__(self, services: MinionServices, ctx: Context) -> None:
        self._config = services.config
        self._ctx = ctx

    def pillar(self) -> Data:
        from sentinel.functions.pillar import build_pillar

        paths, settings = self._config.paths, self._config.settings
        return build_pillar(paths, settings, self._ctx.id, self._ctx.grains, self)

    def secret(self, name: str) -> Any:
        from sentinel.core.secrets.backends import secret_backends

        return secret_backends(self._config.paths, self._config.settings).read(name)

    def rotation(self, credential: str, run: str | None) -> Data:
        raise Invalid("a rotation is led by a master", hint="call this without --local")

    @property
    def targeting(self) -> TargetingInfo:
        return TargetingInfo({}, self._config.settings.nodegroups, self.files.environments())

    @cached_property
    def files(self) -> Files:
        from sentinel.bus.fileserver.roots import Roots

        return Roots(self._config.paths.roots(self._config.settings.file_roots))

    def mine_get(self, target: Any, target_type: str, name: str) -> Data:
        """With no master, the Mine holds only this minion's own values."""
        if not self._ctx.call("match.check", target, target_type):
            return {}
        collected = self._ctx.call("mine.collect")
        return {self._ctx.id: collected[name]} if name in collected else {}

    def mine_put(self, values: Data, removed: list[str] | None) -> None:
        raise Invalid("the Mine is kept by a master", hint="call this without --local")

    def grains_changed(self) -> None:
        """The master hears of it at the next connection."""

    def enforcement_limits(self) -> EnforcementLimits:
        return EnforcementLimits()
