"""The context of a function on a proxy. It runs on the master, and must not touch that host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, cast

from sentinel.host.local import LocalHost
from sentinel.minion import grains
from sentinel.minion.context import MinionContext
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Refused
from sentinel.model.values import Data
from sentinel.plugin.context import JobInfo
from sentinel.plugin.functions import Function
from sentinel.plugin.proxy import Proxy


class _NoHost:
    """Stands in for the host of a proxy that has none, such as a cloud account."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    def __getattr__(self, name: str) -> NoReturn:
        raise Refused(f"{self._proxy.id} has no files or programs: its type is {self._proxy.type}")


class ProxyContext(MinionContext):
    def __init__(
        self, services: MinionServices, occasion: JobInfo, proxy: Proxy, check: Callable[[], None]
    ) -> None:
        super().__init__(services, occasion)
        self._proxy, self._check = proxy, check
        self.marks_plain_words = proxy.marks_plain_words
        self.host = cast(LocalHost, proxy.host() or _NoHost(proxy))

    @property
    def proxy(self) -> Proxy:
        return self._proxy

    def pause(self, seconds: float) -> None:
        super().pause(seconds)
        self._check()

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._proxy.permit(function)

    def _load_grains(self) -> Data:
        if not grains.proxy_grains_file(self._services.config).exists():
            grains.refresh_proxy_grains(self._services.config)
        return super()._load_grains()
