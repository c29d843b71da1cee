"""Puts a release in its place among the jobs of the inbox, which it may run before or after."""

import math
import time

from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.core.store.database import Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.host.containment.lease_store import StoredLease

_PLACE = "(SELECT seq FROM inbox WHERE jid = ?)"


def without_later_jobs(db: Reader, leases: list[StoredLease], jid: str | None) -> list[StoredLease]:
    """Leave out the leases of jobs that arrived after this one, and have overtaken it."""
    sql = f"SELECT jid FROM inbox WHERE +seq > {_PLACE} AND jid IN"
    jids = [held.lease.jid for held in leases] if jid else []
    later = {each for (each,) in query_among(db, sql, jids, jid)}
    return [held for held in leases if held.lease.jid not in later]


def cancelling_time(db: Reader, jid: str | None) -> float:
    """A time after the issue of this job and of those before it. For a command's job, now."""
    sql = (
        "SELECT MAX(issued) FROM inbox INDEXED BY inbox_open WHERE finished IS NULL "
        f"AND effect IN ('blocks', 'contains', 'urgent') AND seq <= {_PLACE}"
    )
    latest = scalar(db, sql, jid) if jid else None
    return min(math.nextafter(latest or math.inf, math.inf), time.time())


def note_bulk_release(tx: Transaction, rule: str, jid: str | None) -> None:
    set_counter(tx, f"release of {rule}", scalar(tx, f"SELECT {_PLACE}", jid) or 0)


def follows_bulk_release(db: Reader, rule: str, jid: str | None) -> bool:
    """Whether a job came after that release. A slow delivery can put `cancelling_time` past it."""
    sql = (
        "SELECT 1 FROM inbox AS job, inbox AS bulk WHERE job.jid = ? AND bulk.seq = ? "
        "AND job.seq > bulk.seq AND job.issued >= bulk.issued"
    )
    return bool(db.query(sql, jid, counter(db, f"release of {rule}")))
