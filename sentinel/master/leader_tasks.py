"""The work that only the leader does, if several masters share a store."""

import time
from collections.abc import Callable
from functools import partial

from sentinel.bus.keys import MasterKeys
from sentinel.control.audit.content_changes import PlaybookWatch
from sentinel.control.eventlog import log
from sentinel.core.store.database import Store
from sentinel.core.workers import STOP_GRACE, Workers
from sentinel.master import presence_events, retention
from sentinel.master.audit_checkpoints import Checkpoints
from sentinel.master.delivery.destinations import Destinations
from sentinel.master.feeds.distributor import FeedDistributor
from sentinel.master.feeds.mirror import FeedMirror
from sentinel.master.forwarders import records
from sentinel.master.forwarders.records import remove_all_but
from sentinel.master.forwarders.worker import ForwarderWorker
from sentinel.master.health import delivery, monitor
from sentinel.master.incidents.past_drills import close_past_drills
from sentinel.master.indexer import Indexer
from sentinel.master.job_runner import MasterJobRunner
from sentinel.master.operations.findings import Upkeep
from sentinel.master.reactor.live_rules import LiveRules
from sentinel.master.reactor.rule_distribution import RuleDistributor
from sentinel.master.reactor.service import Reactor
from sentinel.master.reactor.unresolved_actions import TargetResolver
from sentinel.master.schedule import MasterScheduler, read_entries
from sentinel.master.services import Services
from sentinel.master.syndic import feed, uplink
from sentinel.master.tickets import message_queue
from sentinel.master.tickets.closed_tickets import ClosedTickets
from sentinel.master.tickets.sender import TicketSender
from sentinel.master.tickets.ticket_store import Tickets
from sentinel.model.address_facts import AddressLookup
from sentinel.orchestrate.service import Orchestrator


def start_deliveries(
    store: Store,
    destinations: Destinations,
    workers: Workers,
    addresses: AddressLookup | None = None,
) -> None:
    """Start a thread for each forwarder and receiver, so that none can hold up another."""
    forwarders, head = destinations.forwarders.values(), log.head(store)
    starts = {each.name: head if each.selection.start == "now" else 0 for each in forwarders}
    records.register(store, starts)
    message_queue.resume(store, destinations.receivers)
    # All are made before any starts, so that a store that fails halfway leaves none running.
    forwarder_workers = {
        each.name: ForwarderWorker(
            store, each, destinations.redactor(each.selection.redact), workers.stopping, addresses
        )
        for each in forwarders
    }
    for name, worker in forwarder_workers.items():
        workers.repeat(f"forwarder {name}", worker.step, worker.wake)
    for receiver in destinations.receivers.values():
        sender = TicketSender(store, receiver, destinations.redactor([]), workers.stopping)
        workers.repeat(receiver.name, sender.step, sender.wake)
    workers.every(
        "delivery health", delivery.INTERVAL, lambda: delivery.report(store, destinations)
    )


def remove_unused_cursors(services: Services) -> None:
    """Retention must not wait for a forwarder or a central master that is no longer set up."""
    remove_all_but(services.store, services.destinations().forwarders)
    if not services.config.settings.syndic_master:
        feed.leave(services.store)


class LeaderTasks:
    """Starts the reactor, playbooks, deliveries, the schedule, indexing and housekeeping."""

    def __init__(
        self,
        services: Services,
        live_rules: LiveRules,
        distributor: RuleDistributor,
        mirror: FeedMirror,
        keys: MasterKeys,
        workers: Workers,
    ) -> None:
        self._services, self._live_rules = services, live_rules
        self._distributor, self._mirror = distributor, mirror
        self._feed_distributor = FeedDistributor(services, mirror.feeds)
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
            self._follow_closed_tickets,
            self._run_schedule,
            self._report_presence,
            self._keep_feeds,
            self._index_events,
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
        self._on_close.append(lambda: own_jobs.pool.drain(time.monotonic() + STOP_GRACE))

    def _react(self) -> None:
        submitter, addresses = self._services.submitter, self._services.addresses
        reactor = Reactor(self._settings, self._store, submitter, self._live_rules, addresses)
        self._workers.repeat("reactor", reactor.step, reactor.wake)
        resolver = TargetResolver(self._store, self._services.submitter, self._workers)
        self._workers.repeat("slow targets", resolver.step, resolver.wake)

    def _orchestrate(self) -> None:
        submitter, job_ttl = self._services.submitter, self._settings.job_ttl
        connected = self._services.connected
        orchestrator = Orchestrator(self._store, submitter, job_ttl, self._workers, connected)
        self._workers.repeat("playbooks", orchestrator.step, orchestrator.wake)

    def _forward(self) -> None:
        services = self._services
        start_deliveries(self._store, services.destinations(), self._workers, services.addresses)

    def _follow_closed_tickets(self) -> None:
        destinations, interval = self._services.destinations(), self._settings.ticket_check_interval
        for name, receiver in destinations.receivers.items():
            if name.startswith("tickets."):
                redactor = destinations.redactor([])
                closed = ClosedTickets(self._store, self._services.submitter, receiver, redactor)
                self._workers.every(f"closed in {name}", interval, closed.step)

    def _run_schedule(self) -> None:
        scheduler = MasterScheduler(self._services.submitter, self._store, self._schedule)
        if self._schedule:
            self._workers.every("schedule", scheduler.pause, scheduler.step)

    def _report_presence(self) -> None:
        reporter = presence_events.PresenceEvents(self._services)
        self._workers.every("presence events", presence_events.INTERVAL, reporter.step)

    def _keep_feeds(self) -> None:
        for name in self._mirror.feeds:
            from sentinel.master.feeds.refresher import Refresher

            refresher = Refresher(self._services, self._mirror, name)
            self._workers.repeat(f"feed {name}", refresher.step, refresher.stop)
        self._workers.repeat("feeds", self._feed_distributor.step, self._feed_distributor.wake)

    def _index_events(self) -> None:
        self._workers.repeat("index", Indexer(self._store, self._workers.stopping).step)

    def _watch_health(self) -> None:
        watch = monitor.HealthMonitor(
            self._services,
            self._live_rules,
            self._distributor,
            self._workers,
            self._pruner,
            self._feed_distributor.problems,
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
        every("approvals", step=partial(services.submitter.approvals.finish_bulk_work, store))
        every("drills", interval=60, step=partial(close_past_drills, store, services.submitter))
        every("housekeeping", step=self._pruner.step)
