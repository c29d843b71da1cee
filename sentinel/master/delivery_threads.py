"""Starts a thread for each destination, so that none can hold up another."""

from sentinel.control.eventlog import log
from sentinel.core.store.database import Store
from sentinel.core.workers import Workers
from sentinel.master.delivery.destinations import Destinations
from sentinel.master.forwarders import records
from sentinel.master.forwarders.worker import ForwarderWorker
from sentinel.master.health import delivery
from sentinel.master.tickets import message_queue
from sentinel.master.tickets.sender import TicketSender


def start(store: Store, destinations: Destinations, workers: Workers) -> None:
    forwarders, head = destinations.forwarders.values(), log.head(store)
    records.enlist(
        store, {each.name: head * (each.selection.start == "now") for each in forwarders}
    )
    message_queue.resume(store, destinations.receivers)
    # All are made before any starts, so that a store that fails halfway leaves none running.
    pumps = {
        each.name: ForwarderWorker(
            store, each, destinations.redactor(each.selection.redact), workers.stopping
        )
        for each in forwarders
    }
    for name, pump in pumps.items():
        workers.repeat(f"forwarder {name}", pump.step, pump.wake)
    for receiver in destinations.receivers.values():
        courier = TicketSender(store, receiver, destinations.redactor([]), workers.stopping)
        workers.repeat(receiver.name, courier.step, courier.wake)
    workers.every(
        "delivery health", delivery.INTERVAL, lambda: delivery.report(store, destinations)
    )
