"""A minion's parts, each made on first use, so that `call` starts only what a function needs."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sentinel.config.settings import MinionConfig

if TYPE_CHECKING:
    from sentinel.containment.leases import LeaseHolder
    from sentinel.containment.protection import Protection
    from sentinel.eventlog.spool import Spool
    from sentinel.evidence.shelf import Shelf
    from sentinel.host.witness import Witness
    from sentinel.jobs.activity import Activity
    from sentinel.minion.line import Line
    from sentinel.minion.masters import Masters
    from sentinel.model.problems import Problem
    from sentinel.store.database import Store


def bell_path(config: MinionConfig) -> Path:
    """Rung by a command that has spooled something, to wake the daemon."""
    return config.paths.run / "spool.bell"


class Parts:
    def __init__(self, config: MinionConfig, *, only_leases: bool = False) -> None:
        self.config = config
        self._only_leases = only_leases
        #: Only the daemon has one.
        self.activity: Activity | None = None
        #: Numbers the daemon's connections to a master; 0 while it has none.
        self.connection = 0

    @cached_property
    def store(self) -> Store:
        from sentinel.minion.opening import open_for_command

        return open_for_command(self.config.paths, only_leases=self._only_leases)

    @cached_property
    def spool(self) -> Spool:
        from sentinel.eventlog.spool import Spool
        from sentinel.minion.opening import reserve_file

        config = self.config
        reserve = reserve_file(config.paths)
        return Spool(self.store, config.id, config.settings.spool_size, reserve)

    def report_problems(self, source: str, found: list[Problem]) -> None:
        """These are all the health problems that this source has now."""
        from sentinel.eventlog import problems

        problems.report_on_minion(self.store, self.spool, source, found)

    @property
    def cache_dir(self) -> Path:
        return self.config.paths.state / "cache"

    @cached_property
    def line(self) -> Line:
        from sentinel.minion.line import Line

        return Line(self)

    @cached_property
    def protection(self) -> Protection:
        from sentinel.containment.protection import Protection

        return Protection(self.store, self.spool, self.config.settings)

    @cached_property
    def masters(self) -> Masters:
        from sentinel.minion.masters import Masters

        return Masters(self.config.settings, self.protection.resolve_master)

    def _lease_witness(self) -> Witness:
        from sentinel.beacons.marking import Marker
        from sentinel.plugin.context import Occasion

        return Marker(self.store, self.config.paths.state, Occasion())

    @cached_property
    def leases(self) -> LeaseHolder:
        from sentinel.containment.enforcers import Enforcers
        from sentinel.containment.leases import LeaseHolder

        config = self.config
        enforcers: Enforcers | RemoteEnforcers
        if config.proxy:
            from sentinel.containment.remote import RemoteEnforcers

            undo = config.paths.beside_state("undo")
            enforcers = RemoteEnforcers(
                config.proxy, self.protection.vet, undo, self.spool.free_reserve
            )
        else:
            enforcers = Enforcers(config, self.protection, self.spool, self._lease_witness)
        return LeaseHolder(
            self.store,
            self.spool,
            config.id,
            config.paths.state / "leases.lock",
            enforcers,
            config.settings.lease_warning,
            enforcers.with_undo_records,
        )

    @cached_property
    def evidence(self) -> Shelf:
        from sentinel.evidence.shelf import Shelf

        return Shelf(self.config, lambda: bool(self.connection))
