"""The work that only one master on a store does at a time."""

import time
from collections.abc import Callable
from functools import partial

from sentinel.audit.content import PlaybookWatch
from sentinel.bus.keys import MasterKeys
from sentinel.forwarders import running
from sentinel.forwarders.records import dismiss_all_but
from sentinel.forwarders.tickets import Tickets
from sentinel.host.workers import STOP_GRACE, Workers
from sentinel.master import health, housekeeping
from sentinel.master.auditing import Checkpoints
from sentinel.master.dispatch import Dispatch
from sentinel.master.own_jobs import OwnJobs
from sentinel.operations.findings import Upkeep
from sentinel.operations.services import Services
from sentinel.orchestrate.service import Orchestrator
from sentinel.reactor.rulebook import Rulebook
from sentinel.reactor.service import Reactor
from sentinel.schedule.central import CentralScheduler, read_entries
from sentinel.syndic import feed, uplink


def dismiss_idle_readers(services: Services) -> None:
    """Retention must not wait for a forwarder or a central master that is no longer set up."""
    dismiss_all_but(services.store, services.destinations().forwarders)
    if not services.config.settings.syndic_master:
        feed.leave(services.store)


class Duties:
    def __init__(
        self,
        services: Services,
        rulebook: Rulebook,
        dispatch: Dispatch,
        keys: MasterKeys,
        workers: Workers,
    ) -> None:
        self._services, self._rulebook = services, rulebook
        self._dispatch = dispatch
        self._keys, self._workers = keys, workers
        self._store, self._settings = services.store, services.config.settings
        self._tickets = Tickets(services.store, services.destinations().receivers)
        self._schedule = read_entries(services.config)
        self._cleaner = housekeeping.Housekeeping(
            self._store, self._settings, self._tickets, services.submitter.holder, keys
        )
        self._endings: list[Callable[[], object]] = []
        self._unstarted = [
            self._link_to_centre,
            self._watch_playbooks,
            self._run_own_jobs,
            self._react,
            self._orchestrate,
            self._forward,
            self._keep_schedule,
            self._keep_house,
            self._watch_health,
        ]

    def take_up(self) -> None:
        """If the store fails halfway, the next call goes on from there."""
        while self._unstarted:
            self._unstarted[0]()
            del self._unstarted[0]

    def close(self) -> None:
        """Once the workers have stopped."""
        for end in self._endings:
            end()

    def _link_to_centre(self) -> None:
        parts = self._services
        uplink.start(parts.config, parts.store, parts.submitter, parts.connected, self._workers)

    def _watch_playbooks(self) -> None:
        playbooks = PlaybookWatch(self._store, self._services.config.paths.config / "playbooks")
        playbooks.step()
        self._workers.every("playbook files", playbooks.pause, playbooks.step)

    def _run_own_jobs(self) -> None:
        (own_jobs := OwnJobs(self._services, self._workers, self._tickets)).start()
        self._endings.append(lambda: own_jobs.lane.drain(time.monotonic() + STOP_GRACE))

    def _react(self) -> None:
        reactor = Reactor(self._settings, self._store, self._services.submitter, self._rulebook)
        self._workers.repeat("reactor", reactor.step, reactor.wake)

    def _orchestrate(self) -> None:
        orchestrator = Orchestrator(self._store, self._services.submitter, self._settings.job_ttl)
        self._workers.repeat("playbooks", orchestrator.step, orchestrator.wake)

    def _forward(self) -> None:
        running.start(self._store, self._services.destinations(), self._workers)

    def _keep_schedule(self) -> None:
        scheduler = CentralScheduler(self._services.submitter, self._store, self._schedule)
        if self._schedule:
            self._workers.every("schedule", scheduler.pause, scheduler.step)

    def _watch_health(self) -> None:
        watch = health.HealthWatch(
            self._services, self._rulebook, self._dispatch, self._workers, self._cleaner
        )
        watch.find_problems()
        self._workers.every("health", health.INTERVAL, watch.step)

    def _keep_house(self) -> None:
        store, services, keys = self._store, self._services, self._keys
        every = partial(self._workers.every, interval=housekeeping.INTERVAL)
        checkpoints = Checkpoints(store, keys, self._settings.audit_checkpoint_interval)
        self._endings.append(checkpoints.close)
        every("findings", step=Upkeep(services).step)
        every("checkpoints", step=checkpoints.step)
        every("housekeeping", step=self._cleaner.step)
