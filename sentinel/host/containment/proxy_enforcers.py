"""The enforcers of a proxy. They ask another system, so they look for drift only now and then."""

import time
from collections.abc import Callable
from pathlib import Path

from sentinel.host.containment.enforcer import SecondsLeft
from sentinel.host.containment.eventual_consistency import UNCONFIRMED, EventuallyConsistentEnforcer
from sentinel.host.containment.reversible import ReversibleEnforcer, kinds_with_records
from sentinel.plugin.containment import EventuallyConsistentAction
from sentinel.plugin.proxy import Proxy


class _Paced:
    def __init__(self, enforcer: ReversibleEnforcer, interval: float) -> None:
        self.check_allowed, self.enforce, self.rebuild = (
            enforcer.check_allowed,
            enforcer.enforce,
            enforcer.rebuild,
        )
        self._enforcer, self._interval = enforcer, interval
        self._looked = -float("inf")

    def drift(self, wanted: SecondsLeft) -> str | None:
        if time.monotonic() - self._looked < self._interval:
            return None
        self._looked = time.monotonic()
        return self._enforcer.drift(wanted)


class ProxyEnforcers(dict[str, _Paced]):
    def __init__(
        self,
        proxy: Proxy,
        check_network: Callable[[str], None],
        folder: Path,
        make_room: Callable[[], object],
    ) -> None:
        self._folder = folder
        for kind, action in proxy.containment_actions(check_network).items():
            if isinstance(action, EventuallyConsistentAction):
                enforcer: ReversibleEnforcer = EventuallyConsistentEnforcer(
                    kind, action, folder, make_room
                )
            else:
                enforcer = ReversibleEnforcer(kind, action, folder, make_room)
            self[kind] = _Paced(enforcer, proxy.watch_interval)

    def with_undo_records(self) -> set[str]:
        return {name.removesuffix(UNCONFIRMED) for name in kinds_with_records(self._folder)}
