"""Starts a thread for each destination, so that none can hold up another."""

from sentinel.eventlog import log
from sentinel.forwarders import health, messages, records
from sentinel.forwarders.courier import Courier
from sentinel.forwarders.definitions import Destinations
from sentinel.forwarders.pump import Pump
from sentinel.host.workers import Workers
from sentinel.store.database import Store


def start(store: Store, destinations: Destinations, workers: Workers) -> None:
    forwarders, head = destinations.forwarders.values(), log.head(store)
    records.enlist(
        store, {each.name: head * (each.selection.start == "now") for each in forwarders}
    )
    messages.resume(store, destinations.receivers)
    # All are made before any starts, so that a store that fails halfway leaves none running.
    pumps = {
        each.name: Pump(store, each, destinations.redactor(each.selection.redact), workers.stopping)
        for each in forwarders
    }
    for name, pump in pumps.items():
        workers.repeat(f"forwarder {name}", pump.step, pump.wake)
    for receiver in destinations.receivers.values():
        courier = Courier(store, receiver, destinations.redactor([]), workers.stopping)
        workers.repeat(receiver.name, courier.step, courier.wake)
    workers.every("delivery health", health.INTERVAL, lambda: health.report(store, destinations))
