"""What a function on a minion is handed."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sentinel.functions.context import BaseContext, salt_options
from sentinel.minion.services import MinionServices
from sentinel.model.errors import SentinelError
from sentinel.model.events import parse_data, parse_minion_tag
from sentinel.model.values import Data
from sentinel.plugin.context import JobInfo, Minion, Upstream

if TYPE_CHECKING:
    from sentinel.host.containment.lease_manager import LeaseManager
    from sentinel.host.local import LocalHost
    from sentinel.host.write_observer import WriteObserver
    from sentinel.minion.policy_enforcer import PolicyEnforcer
    from sentinel.model.jobs import Result
    from sentinel.plugin.functions import Function


def _open_witness(parts: MinionServices, occasion: JobInfo) -> WriteObserver:
    from sentinel.beacons.write_recorder import WriteRecorder
    from sentinel.core.store.schema import store_file
    from sentinel.host.write_observer import WriteObserver

    # Where no minion has run, or this user may not open its store, nothing can be marked.
    with contextlib.suppress(SentinelError, OSError):
        if store_file(parts.config.paths).exists():
            return WriteRecorder(parts.store, parts.config.paths.state, occasion)
    return WriteObserver()


class MinionContext(BaseContext):
    def __init__(
        self,
        parts: MinionServices,
        occasion: JobInfo,
        host: LocalHost | None = None,
        warden: PolicyEnforcer | None = None,
    ) -> None:
        super().__init__(parts.config.id, occasion)
        self._parts = parts
        self._warden = warden
        self.host = host or self.host
        self.host.open_observer = partial(_open_witness, parts, occasion)

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self._warden:
            self._warden.permit(function, args, kwargs)

    def conclude(self, result: Result) -> Result:
        return self._warden.conclude(result) if self._warden else result

    def _load_grains(self) -> Data:
        from sentinel.minion.grains import load_grains

        return load_grains(self._parts.config)

    def _load_upstream(self) -> Upstream:
        from sentinel.minion.upstream import LocalUpstream, RemoteUpstream

        if self._parts.config.settings.file_client == "local":
            return LocalUpstream(self._parts, self)
        return RemoteUpstream(self._parts)

    def _load_options(self) -> Data:
        config = self._parts.config
        command = "salt-minion" if self.job.jid else "salt-call"
        return salt_options(config.paths, config.settings, self.id, command) | config.extras

    @property
    def cache_dir(self) -> Path:
        return self._parts.cache_dir

    @property
    def leases(self) -> LeaseManager:
        return self._parts.leases

    def send_event(self, tag: str, data: Data) -> None:
        from sentinel.model.names import new_id
        from sentinel.model.records import EventRecord

        tag, cause = parse_minion_tag(tag, self.id), self.job.cause
        record = EventRecord(new_id(), tag, parse_data(data), time.time(), cause)
        with self._parts.spool.ordinary() as tx:
            self._parts.spool.append(tx, "events", [record])

    @property
    def minion(self) -> Minion:
        from sentinel.minion.management import MinionManagement

        return MinionManagement(self._parts)
