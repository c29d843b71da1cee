"""Runs the jobs that are for the master itself: runner, wheel and caller."""

from functools import partial

from sentinel.control.jobs import outbox
from sentinel.core.jobs.execution import run_job
from sentinel.core.jobs.worker_pool import WorkerPool
from sentinel.core.store.connection import Reader
from sentinel.core.workers import Workers
from sentinel.master.caller_context import CallerContext
from sentinel.master.runners._context import RunnerContext
from sentinel.master.services import Services
from sentinel.master.tickets.ticket_store import Tickets
from sentinel.model.jobs import INTERRUPTED, Job, Result
from sentinel.model.names import MASTER
from sentinel.orchestrate import runs
from sentinel.plugin.context import Context
from sentinel.plugin.tickets import Severity

_THREADS = 8
#: With this many jobs waiting, alerts of these severities overtake them.
_BACKLOG = 100
_SEVERE: tuple[Severity, ...] = ("critical", "high")


class _SevereAlerts:
    """Finds queued alerts of one severity. Being idempotent, they stay in the usual queue too."""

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
            self._closings[_ticket_key(job, position=0)] = job.jid
        if job.function not in ("ticket.open", "notify.send"):
            return False
        # If the alert overtook a queued `ticket.close`, that would close the ticket with the alert
        # in it.
        is_being_closed = _ticket_key(job, position=1) in self._closings
        return job.kwargs.get("severity") == self._severity and not is_being_closed


def _ticket_key(job: Job, position: int) -> str:
    return str(job.args[position] if len(job.args) > position else job.kwargs.get("key"))


class MasterJobRunner:
    """Runs the master's own jobs on a thread pool. Severe alerts have threads of their own."""

    def __init__(self, services: Services, workers: Workers, tickets: Tickets) -> None:
        self._services = services
        self._store = store = services.store
        self._workers = workers
        self._tickets = tickets
        self.lane = WorkerPool("jobs", _THREADS, workers, self._fetch, self._run)
        self._alert_lanes = [
            WorkerPool(f"{each} alerts", 1, workers, _SevereAlerts(store, each).fetch, self._run)
            for each in _SEVERE
        ]

    def _fetch(self, after: int) -> list[outbox.Queued]:
        page = outbox.queued_for(self._store, MASTER, after)
        if len(page) >= _BACKLOG:
            for lane in self._alert_lanes:
                lane.wake()
        return page

    def start(self) -> None:
        for jid in outbox.delivered_to(self._store, MASTER):
            self._finish(jid, INTERRUPTED)
        self._store.listen(outbox.TOPIC, self._on_new_jobs)
        self.lane.wake()

    def _on_new_jobs(self, minions: set[str] | None) -> None:
        if minions is None or MASTER in minions:
            self.lane.wake()

    def _run(self, queued: outbox.Queued) -> None:
        job, services = queued.job, self._services
        context: Context | RunnerContext
        if job.client == "caller":
            context = CallerContext(services, job)
        else:
            context = RunnerContext(
                job,
                self._store,
                services.keyring,
                self._tickets,
                services.fleet,
                services.submitter,
                services.connected,
                services.config,
                partial(CallerContext, services, job),
            )
        run_job(
            self._workers,
            job,
            job.client,
            queued.expires,
            context,
            may_start=self._may_start,
            finish=self._finish,
        )

    def _may_start(self, jid: str, idempotent: bool) -> bool:
        """Whether the job is still queued. A pause may have held it since it was fetched."""
        if idempotent:
            self._store.require_membership()
            return outbox.states(self._store, jid).get(MASTER) == "queued"
        with self._store.transaction() as tx:
            is_queued = outbox.states(tx, jid).get(MASTER) == "queued"
            outbox.mark_delivered(tx, [(jid, MASTER)])
        return is_queued

    def _finish(self, jid: str, result: Result) -> None:
        with self._store.transaction() as tx:
            # A job that started a playbook run gets its return when the run ends.
            if not runs.exists(tx, jid):
                outbox.record_returns(tx, MASTER, {jid: result})
