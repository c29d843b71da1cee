"""Fills the table of familiar addresses from the logins that are already in the event log."""

import time

from sentinel.control.eventlog import log
from sentinel.core.guards.familiar_addresses import ACCEPTED, WEEK, record_logins
from sentinel.core.store.database import Store
from sentinel.core.store.schema import counter, set_counter

_LOG_WAS_READ = "familiar from the log"


def note_stored_logins(store: Store) -> None:
    """Once for each store, since its log may be older than its table of familiar addresses."""
    if counter(store, _LOG_WAS_READ):
        return
    position = log.position_at(store, time.time() - WEEK)
    while (page := log.read_ending_in(store, position, ACCEPTED)).events:
        with store.transaction() as tx:
            record_logins(tx, page.events)
        position = page.end
    with store.transaction() as tx:
        set_counter(tx, _LOG_WAS_READ, 1)
