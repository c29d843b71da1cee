"""Closes the incidents of drills, so that regular drills leave no pile of open tickets."""

import time

from sentinel.control.incidents import incident_store
from sentinel.control.jobs.submit import Submitter
from sentinel.core.store.database import Store
from sentinel.master.incidents import ticket_updates

_REASON = "The drill is over."
_UNHANDLED_DRILLS = (
    "SELECT body FROM incidents WHERE is_attack = 0 AND last < ? AND status = 'open' AND kept = 0 "
    "AND body LIKE ? LIMIT 100"
)


def close_past_drills(store: Store, submitter: Submitter) -> None:
    """They stay open for `incident_window`, so that their alerts have time to reach someone."""
    params = time.time() - submitter.fleet.settings.incident_window, '%"kind":"drill"%'
    if not store.query(_UNHANDLED_DRILLS, *params):
        return
    with store.transaction() as tx:
        for (body,) in tx.query(_UNHANDLED_DRILLS, *params):
            incident = incident_store.decode(body)
            incident.status = "closed"
            ticket_updates.follow_up(tx, submitter, incident.ticket, "close", _REASON)
            incident_store.add_note(tx, incident, "closed", None, _REASON)
