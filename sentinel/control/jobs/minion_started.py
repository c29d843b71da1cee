"""Records on the master a job that a minion's own rule has started."""

import time

from sentinel.control.eventlog import log
from sentinel.control.jobs import lanes, outbox
from sentinel.core.store.database import Transaction
from sentinel.model.events import Cause
from sentinel.model.jobs import Job, Result
from sentinel.model.names import derive_id


def _return_id(minion: str, jid: str) -> str:
    return derive_id(minion, "returned", jid)


def log_return(tx: Transaction, minion: str, jid: str, result: Result, cause: Cause) -> None:
    """Log a return as the minion's own event, since it may arrive before the job is recorded."""
    data = {
        "id": minion,
        "jid": jid,
        "rule": cause.rule,
        "return": result.value,
        "status": result.status,
        "retcode": result.retcode,
    }
    tag = f"sentinel/minion/{minion}/rule/returned"
    log.emit(tx, tag, data, cause, id=_return_id(minion, jid), origin=minion)


def record_job(tx: Transaction, job: Job, minion: str) -> None:
    # It is expired from the start: a minion that has forgotten it must not run it again.
    entry = lanes.Entry(job.jid, minion, "delivered", time.time(), None, *lanes.place_of(job))
    outbox.enqueue(tx, job, [entry])
    tx.flush()
    for event in log.by_id(tx, [_return_id(minion, job.jid)]):
        result = Result(event.data["return"], event.data["status"], event.data["retcode"])
        outbox.record_returns(tx, minion, {job.jid: result})
