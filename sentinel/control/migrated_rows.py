"""Fills the columns that a migration has added from the rows' JSON, which portable SQL cannot."""

from collections.abc import Callable

import msgspec

from sentinel.control.guards import approvals
from sentinel.control.jobs import lanes
from sentinel.control.lease_records import lease_name
from sentinel.core.batching import batches
from sentinel.core.store.connection import Row, query_among
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.model.jobs import Job
from sentinel.model.leases import Lease

_COUNTER = "migrated rows"
_AT_ONCE = 500


def complete(store: Store) -> None:
    """Call it before the store is used. If it is interrupted, the next call does it again."""
    if not counter(store, _COUNTER):
        return
    steps: dict[str, Callable[[Transaction, list[Row]], None]] = {
        "SELECT DISTINCT jid FROM outbox WHERE state IN ('held', 'queued', 'delivered')": _jobs,
        "SELECT id FROM approvals WHERE state = 'pending' AND seq = 0 ORDER BY expires": _approvals,
        "SELECT id FROM leases WHERE ended = 0": _leases,
    }
    for sql, fill in steps.items():
        for keys in batches(store.query(sql), _AT_ONCE):
            with store.transaction() as tx:
                fill(tx, list(keys))
    with store.transaction() as tx:
        set_counter(tx, _COUNTER, 0)


def _jobs(tx: Transaction, keys: list[Row]) -> None:
    rows = []
    for (body,) in query_among(tx, "SELECT body FROM jobs WHERE jid IN", [key for (key,) in keys]):
        job = msgspec.json.decode(body, type=Job)
        place = lanes.place_of(job)
        rows.append((max(place.rank, 0), place.rule, place.subject, job.jid))
    tx.execute_many("UPDATE outbox SET rank = ?, rule = ?, subject = ? WHERE jid = ?", rows)


def _approvals(tx: Transaction, keys: list[Row]) -> None:
    for approval in approvals.by_id(tx, [key for (key,) in keys]):
        approvals.save_later(tx, approval)


def _leases(tx: Transaction, keys: list[Row]) -> None:
    bodies = query_among(tx, "SELECT body FROM leases WHERE id IN", [key for (key,) in keys])
    leases = (msgspec.json.decode(body, type=Lease) for (body,) in bodies)
    rows = [(lease.kind, lease.cause.rule or "", lease_name(lease), lease.id) for lease in leases]
    tx.execute_many("UPDATE leases SET kind = ?, rule = ?, name = ? WHERE id = ?", rows)
