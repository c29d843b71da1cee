"""Files, pillar and the Mine for what is rendered or run on the master itself."""

from typing import Any, NoReturn

from sentinel.bus.fileserver.roots import Roots
from sentinel.control.access.keyring import Keyring
from sentinel.control.findings import finding_store
from sentinel.control.jobs import mine
from sentinel.control.jobs.fleet import Fleet, Member
from sentinel.core.config.settings import MasterConfig
from sentinel.core.secrets.backends import secret_backends
from sentinel.core.store.connection import Reader
from sentinel.model.errors import Refused
from sentinel.model.values import Data
from sentinel.plugin.context import TargetingInfo


class MasterUpstream:
    def __init__(self, config: MasterConfig, member: Member) -> None:
        self._config = config
        self._member = member

    def pillar(self) -> Data:
        from sentinel.functions.pillar import build_pillar

        config, member = self._config, self._member
        pillar = build_pillar(config.paths, config.settings, member.id, member.grains, self)
        return finding_store.pillar_of(self._fleet.db, member.id) | pillar

    def secret(self, name: str) -> Any:
        secrets = secret_backends(self._config.paths, self._config.settings)
        return secrets.read_for(self._member.id, name, in_pillar=True)

    def rotation(self, credential: str, run: str | None) -> NoReturn:
        raise Refused("only a minion has a part in a rotation")

    @property
    def _fleet(self) -> Fleet:
        return self._member.fleet

    @property
    def targeting(self) -> TargetingInfo:
        return TargetingInfo(
            self._member.labels, self._fleet.nodegroups(), self.files.environments()
        )

    @property
    def files(self) -> Roots:
        return Roots(self._config.served_roots())

    def mine_get(self, target: Any, target_type: str, name: str) -> Data:
        # This refuses a target by pillar, which would render pillar again without end.
        return mine.get_for_minion(self._fleet, target, target_type, name)

    def enforcement_limits(self) -> NoReturn:
        raise Refused("only a minion enforces a baseline")

    def mine_put(self, values: Data, removed: list[str] | None) -> NoReturn:
        raise Refused("only a minion can publish in the Mine")

    def grains_changed(self) -> None:
        """The master has no master to notify."""


def open_fleet(config: MasterConfig, db: Reader, keyring: Keyring) -> Fleet:
    return Fleet(
        db, keyring, config.settings, lambda member: MasterUpstream(config, member).pillar()
    )
