"""The context that a function gets when it runs on a minion."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from sentinel.functions.context import BaseContext, Value, salt_options
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Refused, SentinelError
from sentinel.model.events import parse_data, parse_minion_tag
from sentinel.model.values import Data
from sentinel.plugin.context import JobInfo, Minion, Upstream

if TYPE_CHECKING:
    from sentinel.host.containment.lease_manager import LeaseManager
    from sentinel.host.job_commands.journal import Journal
    from sentinel.host.local import LocalHost
    from sentinel.host.write_observer import WriteObserver
    from sentinel.minion.policy import PolicyEnforcer
    from sentinel.model.jobs import Result
    from sentinel.plugin.functions import Function
    from sentinel.plugin.proxy import Proxy


def open_write_observer(services: MinionServices, job_info: JobInfo) -> WriteObserver:
    from sentinel.beacons.write_recorder import WriteRecorder
    from sentinel.core.store.schema import store_file
    from sentinel.host.write_observer import WriteObserver

    # Where no minion has run, or this user may not open its store, nothing can be marked.
    with contextlib.suppress(SentinelError, OSError):
        if services.running_jobs or store_file(services.config.paths).exists():
            return WriteRecorder(services.store, services.config.paths.state, job_info)
    return WriteObserver()


class MinionContext(BaseContext):
    """Gives a function this host, the minion's grains, pillar and leases, and its policy."""

    def __init__(
        self,
        services: MinionServices,
        job_info: JobInfo,
        host: LocalHost | None = None,
        policy: PolicyEnforcer | None = None,
        journal: Journal | None = None,
    ) -> None:
        super().__init__(services.config.id, job_info)
        self._services = services
        self._policy, self._journal = policy, journal
        self.host = host or self.host
        self.host.open_observer = partial(open_write_observer, services, job_info)

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self._policy:
            self._policy.permit(function, args, kwargs)

    def checkpoint(self, name: str, compute: Callable[[], Value], *, resumes: bool = True) -> Value:
        return self._journal.checkpoint(name, compute, resumes) if self._journal else compute()

    def conclude(self, result: Result) -> Result:
        return self._policy.conclude(result) if self._policy else result

    def _load_grains(self) -> Data:
        from sentinel.minion.grains import load_grains

        return load_grains(self._services.config)

    def _load_upstream(self) -> Upstream:
        from sentinel.minion.upstream import LocalUpstream, RemoteUpstream

        if self._services.config.settings.file_client == "local":
            return LocalUpstream(self._services, self)
        return RemoteUpstream(self._services)

    def _load_options(self) -> Data:
        config = self._services.config
        command = "salt-minion" if self.job.jid else "salt-call"
        return salt_options(config.paths, config.settings, self.id, command) | config.extras

    @property
    def cache_dir(self) -> Path:
        return self._services.cache_dir

    @property
    def leases(self) -> LeaseManager:
        return self._services.leases

    def send_event(self, tag: str, data: Data) -> None:
        from sentinel.model.names import new_id
        from sentinel.model.records import EventRecord

        tag, cause = parse_minion_tag(tag, self.id), self.job.cause
        record = EventRecord(new_id(), tag, parse_data(data), time.time(), cause)
        with self._services.spool.ordinary() as tx:
            self._services.spool.append(tx, "events", [record])

    @property
    def minion(self) -> Minion:
        from sentinel.minion.management import MinionManagement

        return MinionManagement(self._services)


class _NoHost:
    """Stands in for the host of a proxy that has none, such as a cloud account."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    def __getattr__(self, name: str) -> NoReturn:
        raise Refused(f"{self._proxy.id} has no files or programs: its type is {self._proxy.type}")


class ProxyContext(MinionContext):
    """A proxy's context. Its function runs on the master, and must not touch that host."""

    def __init__(
        self, services: MinionServices, job_info: JobInfo, proxy: Proxy, check: Callable[[], None]
    ) -> None:
        super().__init__(services, job_info)
        self._proxy, self._check = proxy, check
        self.marks_plain_words = proxy.marks_plain_words
        self.host = cast("LocalHost", proxy.host() or _NoHost(proxy))

    @property
    def proxy(self) -> Proxy:
        return self._proxy

    def pause(self, seconds: float) -> None:
        super().pause(seconds)
        self._check()

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._proxy.permit(function)

    def _load_grains(self) -> Data:
        from sentinel.minion import grains

        if not grains.proxy_grains_file(self._services.config).exists():
            grains.refresh_proxy_grains(self._services.config)
        return super()._load_grains()
