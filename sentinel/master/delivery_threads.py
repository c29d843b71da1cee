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
    starts = {each.name: head if each.selection.start == "now" else 0 for each in forwarders}
    records.register(store, starts)
    message_queue.resume(store, destinations.receivers)
    # All are made before any starts, so that a store that fails halfway leaves none running.
    forwarder_workers = {
        each.name: ForwarderWorker(
            store, each, destinations.redactor(each.selection.redact), workers.stopping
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
