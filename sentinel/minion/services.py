"""The objects that a minion's threads and jobs share."""

from __future__ import annotations

import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sentinel.core.config.settings import MinionConfig

if TYPE_CHECKING:
    from sentinel.bus.dialler import Dialler
    from sentinel.core.spool import Spool
    from sentinel.core.store.database import Store
    from sentinel.host.containment.lease_manager import LeaseManager
    from sentinel.host.containment.protected_addresses import ProtectedAddresses
    from sentinel.host.containment.server_blocks import ServerBlocks
    from sentinel.host.evidence.pending_uploads import PendingUploads
    from sentinel.host.running_jobs import RunningJobs
    from sentinel.host.write_observer import WriteObserver
    from sentinel.minion.job_inbox import JobInbox
    from sentinel.minion.request_channel import RequestChannel
    from sentinel.model.problems import Problem


def wakeup_path(config: MinionConfig) -> Path:
    """A command that has spooled something signals this, to wake the daemon."""
    return config.paths.run / "spool.bell"


class MinionServices:
    """Creates each shared object on first use, so that `call` starts only what it needs."""

    def __init__(self, config: MinionConfig, *, only_leases: bool = False) -> None:
        """With `only_leases` an old store is not migrated, so leases end even if that fails."""
        self.config = config
        self.cache_dir = config.paths.state / "cache"
        self._reserve = config.paths.state / "reserve"
        self._only_leases = only_leases
        #: None in a command: only the daemon tracks running jobs.
        self.running_jobs: RunningJobs | None = None
        #: Numbers the daemon's connections to a master; 0 while it has none.
        self.connection = 0
        #: Set once the daemon's beacons are watching.
        self.has_started = threading.Event()

    @cached_property
    def store(self) -> Store:
        """Open the store for a command, which may be the first of a new release to run."""
        from sentinel.core.files import Locked, locked
        from sentinel.core.spool import release_reserve
        from sentinel.core.store.schema import Outdated, open_sqlite, open_unmigrated, store_file

        file = store_file(self.config.paths)
        try:
            if self._only_leases:
                # Even opening it takes a little room.
                release_reserve(self._reserve)
            return open_sqlite(file, "minion")
        except Outdated as outdated:
            if self._only_leases:
                return open_unmigrated(file)
            from sentinel.core.store.upgrade import open_upgraded

            try:
                with locked(self.config.paths.state, timeout=0):
                    return open_upgraded(file, "minion")
            except Locked:
                raise outdated from None

    @cached_property
    def spool(self) -> Spool:
        from sentinel.core.spool import Spool

        return Spool(self.store, self.config.id, self.config.settings.spool_size, self._reserve)

    def report_problems(self, source: str, found: list[Problem]) -> None:
        """Replace the list of health problems that this source has."""
        from sentinel.core import problems

        problems.report_on_minion(self.store, self.spool, source, found)

    @cached_property
    def requests(self) -> RequestChannel:
        from sentinel.minion.request_channel import RequestChannel

        return RequestChannel(self.config, self.dialler)

    @cached_property
    def inbox(self) -> JobInbox:
        from sentinel.minion.job_inbox import JobInbox

        return JobInbox(self.store, self.spool)

    @cached_property
    def protection(self) -> ProtectedAddresses:
        from sentinel.host.containment.protected_addresses import ProtectedAddresses

        return ProtectedAddresses(self.store, self.spool, self.config.settings)

    @cached_property
    def dialler(self) -> Dialler:
        from sentinel.minion.identity import master_dialler

        return master_dialler(self.config, self.protection.resolve_master)

    def _lease_write_observer(self) -> WriteObserver:
        from sentinel.beacons.write_recorder import WriteRecorder
        from sentinel.plugin.context import JobInfo

        return WriteRecorder(self.store, self.config.paths.state, JobInfo())

    @cached_property
    def leases(self) -> LeaseManager:
        from sentinel.host.containment import lease_store, no_leases_marker
        from sentinel.host.containment.enforcers import Enforcers
        from sentinel.host.containment.lease_manager import LeaseManager

        config = self.config
        self.store.listen(lease_store.TOPIC, lambda _: no_leases_marker.remove(config.paths))
        enforcers: Enforcers | ProxyEnforcers
        if config.proxy:
            from sentinel.host.containment.proxy_enforcers import ProxyEnforcers

            undo = config.paths.beside_state("undo")
            enforcers = ProxyEnforcers(
                config.proxy, self.protection.check_allowed, undo, self.spool.free_reserve
            )
        else:
            enforcers = Enforcers(config, self.protection, self.spool, self._lease_write_observer)
        return LeaseManager(
            self.store,
            self.spool,
            config.id,
            config.paths.state / "leases.lock",
            enforcers,
            config.settings.lease_warning,
            enforcers.with_undo_records,
            self.protection.note_changes,
        )

    @cached_property
    def server_blocks(self) -> ServerBlocks:
        from sentinel.beacons.services.running_nginx import find_nginx
        from sentinel.host.containment.server_blocks import ServerBlocks

        return ServerBlocks(self.config, self.store, self.spool, self.protection, find_nginx)

    @cached_property
    def evidence(self) -> PendingUploads:
        from sentinel.host.evidence.pending_uploads import PendingUploads

        return PendingUploads(self.config, lambda: bool(self.connection))
