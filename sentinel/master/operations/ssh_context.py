"""The context that a function gets under `sentinel ssh`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn, cast

from sentinel.control.eventlog import log
from sentinel.control.jobs.fleet import Member
from sentinel.core.secrets.backends import secret_backends
from sentinel.functions.context import BaseContext, salt_options
from sentinel.host.local import LocalHost
from sentinel.host.proxies.ssh.host import SshHost
from sentinel.host.proxies.types.ssh import SshProxy
from sentinel.master.operations.upstream import MasterUpstream
from sentinel.master.services import Services
from sentinel.model.errors import Refused
from sentinel.model.events import parse_data, parse_minion_tag
from sentinel.model.jobs import Job, Result
from sentinel.model.values import Data, to_json
from sentinel.plugin.context import JobInfo, Upstream
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import find_function

_NEEDS_PROXY = "name the roster under `proxies` in the master's settings, and use `sentinel exec`"


class _ForHost(MasterUpstream):
    def pillar(self) -> Data:
        return MasterUpstream(self._config, self._member).pillar()

    def secret(self, name: str) -> Any:
        secrets = secret_backends(self._config.paths, self._config.settings)
        return secrets.read_for(self._member.id, name, in_pillar=False)


class _SshContext(BaseContext):
    def __init__(self, services: Services, job: Job, proxy: SshProxy, host: SshHost) -> None:
        super().__init__(proxy.id, JobInfo(job.jid))
        self._services, self._proxy, self._host = services, proxy, host
        self.host = cast(LocalHost, host)

    @property
    def proxy(self) -> SshProxy:
        return self._proxy

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._proxy.permit(function)

    def _load_grains(self) -> Data:
        return self._proxy.grains_from(self._host) | {"proxytype": "ssh", "id": self.id}

    def _load_upstream(self) -> Upstream:
        member = Member(self._services.fleet, self.id, to_json(self.grains))
        return _ForHost(self._services.config, member)

    def _load_options(self) -> Data:
        config = self._services.config
        return salt_options(config.paths, config.settings, self.id, "salt-minion")

    @property
    def cache_dir(self) -> Path:
        """The same folder as that of the host's proxy, so that their state runs take turns."""
        return self._services.config.paths.beside_state("proxies") / self.id / "state" / "cache"

    @property
    def minion(self) -> NoReturn:
        raise Refused("this needs a minion or a proxy", hint=_NEEDS_PROXY)

    @property
    def leases(self) -> NoReturn:
        raise Refused("a lease needs a running master to end it", hint=_NEEDS_PROXY)

    def send_event(self, tag: str, data: Data) -> None:
        tag, data = parse_minion_tag(tag, self.id), {**parse_data(data), "id": self.id}
        with self._services.store.transaction() as tx:
            log.emit(tx, tag, data, origin=self.id)


def run_over_ssh(
    services: Services, job: Job, proxy: SshProxy, check: Callable[[], None]
) -> Result:
    proxy.permit(function := find_function("local", job.function))
    with closing(proxy.host()) as host:
        host.check = check
        if function.name.startswith("state."):
            # Connect first, or an unreachable host would be reported as an error in a state file.
            host.identity()
        return function.execute(_SshContext(services, job, proxy, host), job.args, job.kwargs)
