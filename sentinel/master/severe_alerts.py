"""Picks the severe alerts out of a backlog of the master's own jobs, so that they need not wait."""

from sentinel.control.jobs import outbox
from sentinel.core.store.connection import Reader
from sentinel.model.jobs import Job
from sentinel.model.names import MASTER
from sentinel.plugin.tickets import Severity


class SevereAlerts:
    """Finds queued alerts of one severity. They are idempotent, so the usual queue
    keeps them too."""

    def __init__(self, db: Reader, severity: Severity) -> None:
        self._db = db
        self._severity = severity
        self._searched = 0
        #: By ticket key, the latest job that closes it.
        self._closings: dict[str, str] = {}

    def fetch(self, after: int) -> list[outbox.Queued]:
        while page := outbox.queued_for(self._db, MASTER, max(after, self._searched)):
            found = [each for each in page if self._may_overtake(each.job)]
            self._searched = page[-1].seq
            if found:
                return found
        self._closings = {
            key: jid for key, jid in self._closings.items() if outbox.is_open(self._db, jid)
        }
        return []

    def _may_overtake(self, job: Job) -> bool:
        if job.function == "ticket.close":
            self._closings[_key(job, position=0)] = job.jid
        if job.function not in ("ticket.open", "notify.send"):
            return False
        # If the alert overtook a queued `ticket.close`, that would close the ticket with the alert
        # in it.
        is_being_closed = _key(job, position=1) in self._closings
        return job.kwargs.get("severity") == self._severity and not is_being_closed


def _key(job: Job, position: int) -> str:
    return str(job.args[position] if len(job.args) > position else job.kwargs.get("key"))
