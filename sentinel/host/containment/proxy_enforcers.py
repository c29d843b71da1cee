"""The enforcers of a proxy. They ask another system, so they look for drift only now and then."""

import time
from collections.abc import Callable
from pathlib import Path

from sentinel.host.containment.enforcer import Wanted
from sentinel.host.containment.eventual_consistency import UNCONFIRMED, EventuallyConsistentEnforcer
from sentinel.host.containment.reversible import ReversibleEnforcer
from sentinel.plugin.proxy import EventuallyConsistentAction, Proxy


class _Paced:
    def __init__(self, enforcer: ReversibleEnforcer, interval: float) -> None:
        self.vet, self.enforce, self.rebuild = enforcer.vet, enforcer.enforce, enforcer.rebuild
        self._enforcer, self._interval = enforcer, interval
        self._looked = -float("inf")

    def drift(self, wanted: Wanted) -> str | None:
        if time.monotonic() - self._looked < self._interval:
            return None
        self._looked = time.monotonic()
        return self._enforcer.drift(wanted)


class RemoteEnforcers(dict[str, _Paced]):
    def __init__(
        self,
        proxy: Proxy,
        vet_network: Callable[[str], None],
        folder: Path,
        make_room: Callable[[], object],
    ) -> None:
        self._folder = folder
        for kind, measure in proxy.measures(vet_network).items():
            if isinstance(measure, EventuallyConsistentAction):
                enforcer: ReversibleEnforcer = EventuallyConsistentEnforcer(
                    kind, measure, folder, make_room
                )
            else:
                enforcer = ReversibleEnforcer(kind, measure, folder, make_room)
            self[kind] = _Paced(enforcer, proxy.watch_interval)

    def with_undo_records(self) -> set[str]:
        names = (path.name.partition(".")[0] for path in self._folder.glob("*"))
        return {name.removesuffix(UNCONFIRMED) for name in names} & self.keys()
