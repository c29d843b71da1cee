"""Whether the link to the central master is up, and how far behind it is."""

import time

from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store
from sentinel.master.syndic.feed import CURSORS
from sentinel.model.units import format_time
from sentinel.model.values import Data, normalise

_ROW = "SELECT master, since, trouble FROM central_link"


def update(store: Store, master: str, problem: str | None) -> None:
    problem = problem and normalise(problem[:1000])
    rows = store.query(_ROW)
    if rows and (rows[0][0], rows[0][2]) == (master, problem):
        return
    with store.transaction() as tx:
        went_up_or_down = bool(rows and not rows[0][2]) != (not problem)
        since = rows[0][1] if rows and not went_up_or_down else time.time()
        tx.execute("DELETE FROM central_link")
        tx.execute("INSERT INTO central_link VALUES (?, ?, ?)", master, since, problem)
        if went_up_or_down:
            tag = "sentinel/master/syndic/" + ("down" if problem else "up")
            log.emit(tx, tag, {"master": master, "reason": problem})


def lag(db: Reader) -> tuple[int, float]:
    """Events that the slower lane has yet to pass or skip, and the age of the first."""
    return max(log.lag(db, name) for name in CURSORS.values())


def view(db: Reader) -> Data:
    master, since, problem = next(iter(db.query(_ROW)), ("", time.time(), "not yet tried"))
    events, seconds = lag(db)
    return {
        "master": master or None,
        "connected": not problem,
        "since": format_time(since),
        "trouble": problem,
        "lag": events,
        "lag_seconds": round(seconds, 3),
    }
