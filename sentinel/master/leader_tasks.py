"""The work that only the leader does, if several masters share a store."""

import time
from collections.abc import Callable
from functools import partial

from sentinel.bus.keys import MasterKeys
from sentinel.control.audit.content_changes import PlaybookWatch
from sentinel.core.workers import STOP_GRACE, Workers
from sentinel.master import delivery_threads, retention
from sentinel.master.audit_checkpoints import Checkpoints
from sentinel.master.forwarders.records import remove_all_but
from sentinel.master.health import monitor
from sentinel.master.job_runner import MasterJobRunner
from sentinel.master.operations.findings import Upkeep
from sentinel.master.reactor.live_rules import LiveRules
from sentinel.master.reactor.rule_distribution import RuleDistributor
from sentinel.master.reactor.service import Reactor
from sentinel.master.schedule import MasterScheduler, read_entries
from sentinel.master.services import Services
from sentinel.master.syndic import feed, uplink
from sentinel.master.tickets.ticket_store import Tickets
from sentinel.orchestrate.service import Orchestrator


def remove_unused_cursors(services: Services) -> None:
    """Retention must not wait for a forwarder or a central master that is no longer set up."""
    remove_all_but(services.store, services.destinations().forwarders)
    if not services.config.settings.syndic_master:
        feed.leave(services.store)


class LeaderTasks:
    """Starts the reactor, playbooks, deliveries, the schedule, retention and health checks."""

    def __init__(
        self,
        services: Services,
        live_rules: LiveRules,
        distributor: RuleDistributor,
        keys: MasterKeys,
        workers: Workers,
    ) -> None:
        self._services, self._live_rules = services, live_rules
        self._distributor = distributor
        self._keys, self._workers = keys, workers
        self._store, self._settings = services.store, services.config.settings
        self._tickets = Tickets(services.store, services.destinations().receivers)
        self._schedule = read_entries(services.config)
        self._pruner = retention.Retention(
            self._store, self._settings, self._tickets, services.submitter.approvals, keys
        )
        self._on_close: list[Callable[[], object]] = []
        self._unstarted = [
            self._link_to_central_master,
            self._watch_playbooks,
            self._run_own_jobs,
            self._react,
            self._orchestrate,
            self._forward,
            self._run_schedule,
            self._start_housekeeping,
            self._watch_health,
        ]

    def start(self) -> None:
        """Start each task. If the store fails halfway, the next call continues from there."""
        while self._unstarted:
            self._unstarted[0]()
            del self._unstarted[0]

    def close(self) -> None:
        """Call it after the workers have stopped."""
        for end in self._on_close:
            end()

    def _link_to_central_master(self) -> None:
        uplink.start(self._services, self._workers)

    def _watch_playbooks(self) -> None:
        playbooks = PlaybookWatch(self._store, self._services.config.paths.config / "playbooks")
        playbooks.step()
        self._workers.every("playbook files", playbooks.pause, playbooks.step)

    def _run_own_jobs(self) -> None:
        (own_jobs := MasterJobRunner(self._services, self._workers, self._tickets)).start()
        self._on_close.append(lambda: own_jobs.lane.drain(time.monotonic() + STOP_GRACE))

    def _react(self) -> None:
        reactor = Reactor(self._settings, self._store, self._services.submitter, self._live_rules)
        self._workers.repeat("reactor", reactor.step, reactor.wake)

    def _orchestrate(self) -> None:
        orchestrator = Orchestrator(self._store, self._services.submitter, self._settings.job_ttl)
        self._workers.repeat("playbooks", orchestrator.step, orchestrator.wake)

    def _forward(self) -> None:
        delivery_threads.start(self._store, self._services.destinations(), self._workers)

    def _run_schedule(self) -> None:
        scheduler = MasterScheduler(self._services.submitter, self._store, self._schedule)
        if self._schedule:
            self._workers.every("schedule", scheduler.pause, scheduler.step)

    def _watch_health(self) -> None:
        watch = monitor.HealthMonitor(
            self._services, self._live_rules, self._distributor, self._workers, self._pruner
        )
        watch.find_problems()
        self._workers.every("health", monitor.INTERVAL, watch.step)

    def _start_housekeeping(self) -> None:
        store, services, keys = self._store, self._services, self._keys
        every = partial(self._workers.every, interval=retention.INTERVAL)
        checkpoints = Checkpoints(store, keys, self._settings.audit_checkpoint_interval)
        self._on_close.append(checkpoints.close)
        every("findings", step=Upkeep(services).step)
        every("checkpoints", step=checkpoints.step)
        every("housekeeping", step=self._pruner.step)
