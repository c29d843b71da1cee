"""Keeps a regional master connected to the central one: events go up, and jobs come down."""

import logging
import threading

from sentinel.bus import wire
from sentinel.bus.link import Disconnected, Link
from sentinel.control.eventlog import log as eventlog
from sentinel.control.jobs import fleet
from sentinel.core.wakeup import Wakeup
from sentinel.core.workers import Workers
from sentinel.master.services import Services
from sentinel.master.syndic import feed, fleet_report, jobs, link_status
from sentinel.master.syndic.event_filter import EventFilter
from sentinel.master.syndic.identity import central_dialler, heartbeat
from sentinel.model.errors import explain
from sentinel.model.records import LANES, Lane

log = logging.getLogger(__name__)

#: How long to wait when the region's reactor has not yet judged the next event.
_REACTOR_PAUSE = 0.005
_PRUNE_INTERVAL = 60.0


def start(services: Services, workers: Workers) -> None:
    """Start the uplink's threads. Only the region's leading master calls this."""
    if not services.config.settings.syndic_master:
        return
    store = services.store
    feed.join(store)
    link_status.update(store, "", "this master has just started")
    uplink = Uplink(services, workers.stopping)
    workers.repeat("syndic", uplink.step, uplink.wake)
    workers.every("syndic roll", fleet_report.INTERVAL, uplink.wake)
    workers.every("syndic jobs", _PRUNE_INTERVAL, lambda: jobs.prune(store))


class Uplink:
    """A region's main connection to the central master."""

    def __init__(self, services: Services, stopping: threading.Event) -> None:
        self._config = config = services.config
        self._store = store = services.store
        self._submitter = services.submitter
        self._stopping = stopping
        self._wakeup = Wakeup()
        self.wake = self._wakeup.signal
        self._filter = EventFilter(store, config.settings.syndic_events)
        self._feeds = {lane: feed.Feed(store, lane, self._filter) for lane in LANES}
        self._fleet_report = fleet_report.FleetReport(self._submitter.fleet, services.connected)
        self._dialler = central_dialler(config)
        store.listen(eventlog.TOPIC, lambda _: self.wake())
        store.listen(fleet.GRAINS_TOPIC, self._fleet_report.on_new_grains)

    def step(self) -> None:
        """Try each central master once, and stay with the first that works."""
        try:
            errors = self._dialler.run_uplink(heartbeat(self._config), self._wakeup, self._run_link)
        except Exception as error:
            if not self._stopping.is_set():
                link_status.update(self._store, "", explain(error))
            raise
        if errors and not self._stopping.is_set():
            names = self._dialler.names
            reasons = {f"{names.get(each, each)}: {explain(errors[each])}" for each in errors}
            link_status.update(self._store, "", "; ".join(sorted(reasons)))
        self._stopping.wait(self._dialler.backoff.next_delay())

    def _run_link(self, link: Link) -> None:
        link.send(wire.Hello(wire.VERSION, heartbeat(self._config), syndic=True))
        credit: set[Lane] = set()
        #: Whether the central master has committed all that it must know of the minions.
        introduced = False
        while not self._stopping.is_set():
            message = link.receive()
            if isinstance(message, wire.Welcome):
                self._on_welcome(link, message)
                credit = set(LANES)
                link.make_heartbeat = lambda: wire.Heartbeat(link_status.lag(self._store)[0])
            elif isinstance(message, wire.Stored):
                self._feeds[message.lane].acknowledge()
                credit.add(message.lane)
            elif isinstance(message, wire.Jobs):
                ended = jobs.submit_deliveries(self._store, self._submitter, message.deliveries)
                self._fleet_report.add(ended)
                link.send(wire.Taken([]))
            if "urgent" in credit:
                introduced = True
                if records := self._fleet_report.next_records():
                    link.send(self._feeds["urgent"].batch_of(records))
                    credit.remove("urgent")
                    introduced = False
            # A central rule can aim only at a minion that it has heard of.
            if introduced and self._fleet_report.is_complete():
                credit -= self._send_logged(link, credit)

    def _send_logged(self, link: Link, credit: set[Lane]) -> set[Lane]:
        """Send the next events from the log. Returns the lanes that have used their credit."""
        used: set[Lane] = set()
        has_moved = False
        for lane, each in ((lane, self._feeds[lane]) for lane in LANES if lane in credit):
            moved, records = each.read_page()
            has_moved |= moved
            if records or each.must_report_position():
                link.send(each.batch_of(records))
                used.add(lane)
        if any(self._feeds[lane].is_behind() for lane in credit - used):
            self._stopping.wait(0 if has_moved else _REACTOR_PAUSE)
            self.wake()
        return used

    def _on_welcome(self, link: Link, welcome: wire.Welcome) -> None:
        if not welcome.syndic:
            name = self._config.settings.syndic_id
            raise Disconnected(f"it takes this key for a minion's; list {name} under its `syndics`")
        self._fleet_report.begin()
        for lane, each in self._feeds.items():
            each.resume(welcome.marks.get(lane))
        leases = self._filter.choose("urgent", feed.earlier_leases(self._store))
        self._fleet_report.add(leases.values())
        master = self._dialler.names[link.address]
        link_status.update(self._store, master, None)
        log.info("connected to the central master %s", master)
        self._dialler.note_connected(link)
