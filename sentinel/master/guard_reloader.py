"""Reloads a running master's guard settings, and the protected addresses that minions are sent."""

import time
from collections.abc import Callable

from sentinel.control import problems
from sentinel.core.config.guard_reloader import GuardReloader
from sentinel.core.config.settings import MasterConfig
from sentinel.core.store.database import Store
from sentinel.host.facts import addresses_of

_LOOKUP_INTERVAL = 60


class MasterGuardReloader:
    def __init__(self, config: MasterConfig, store: Store) -> None:
        self._settings, self._store = config.settings, store
        self._reloader = GuardReloader(config.settings, config.paths.config, "master")
        self.pause = self._reloader.pause
        #: By name, the addresses of the central masters, from the last lookup that worked.
        self._central: dict[str, list[str]] = {}
        self._next_lookup = 0.0

    def protected(self) -> list[str]:
        """What no minion may block: the `protected` setting, and a region's central masters."""
        central = (address for addresses in self._central.values() for address in addresses)
        return sorted({*self._settings.protected, *central})

    def step(self, on_change: Callable[[], object]) -> None:
        before = self.protected()
        if time.monotonic() >= self._next_lookup:
            self._next_lookup = time.monotonic() + _LOOKUP_INTERVAL
            self._look_up_central_masters()
        if self._reloader.reload_if_changed() or self.protected() != before:
            on_change()
        problems.report(self._store, f"settings of {self._settings.name}", self._reloader.problems)

    def _look_up_central_masters(self) -> None:
        for name in self._settings.syndic_master:
            if (addresses := addresses_of(name)) is not None:
                self._central = {**self._central, name: addresses}
