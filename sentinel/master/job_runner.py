"""Runs the jobs that are for the master itself: runner, wheel and caller."""

import threading
from collections import Counter, deque
from functools import partial
from typing import NamedTuple

from sentinel.control.jobs import lanes, outbox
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
from sentinel.plugin.registry import find_function

#: One lane cannot take every thread, so its slow jobs leave some for the other lanes.
_THREADS, _THREADS_OF_A_LANE = 16, 8
_ALERTS_AT_ONCE = 100


def _runner_context(services: Services, tickets: Tickets, job: Job) -> RunnerContext:
    return RunnerContext(
        job,
        services.store,
        services.keyring,
        tickets,
        services.fleet,
        services.submitter,
        services.connected,
        services.config,
        partial(CallerContext, services, job),
    )


class _AlertWriter:
    """Runs the jobs that open tickets or send notices. They only write to the store, so many of
    them share a transaction with their returns."""

    def __init__(self, services: Services, tickets: Tickets) -> None:
        self._services, self._tickets = services, tickets
        self._may_have_jobs = threading.Event()
        self.wake = self._may_have_jobs.set

    def step(self) -> None:
        self._may_have_jobs.wait()
        self._may_have_jobs.clear()
        try:
            if page := outbox.queued_alerts(self._services.store, _ALERTS_AT_ONCE):
                self.wake()
                self._run(page)
        except BaseException:
            self.wake()
            raise

    def _run(self, page: list[outbox.Queued]) -> None:
        with self._services.store.transaction() as tx:
            startable = outbox.may_start(tx, [each.seq for each in page])
            jobs = [each.job for each in page if each.seq in startable]
            tickets, results = self._tickets.within(tx, jobs), []
            for job in jobs:
                context = _runner_context(self._services, tickets, job)
                function = find_function(job.client, job.function)
                result = function.execute(context, job.args, job.kwargs, may_repeat=True)
                results.append((job, MASTER, result))
            outbox.end_jobs(tx, results, "ret")


class _Turn(NamedTuple):
    lane: str
    queued: outbox.Queued

    @property
    def seq(self) -> int:
        return self.queued.seq


class _FairQueue:
    """Gives a free thread the oldest job of the lane that has the fewest running."""

    def __init__(self, db: Reader) -> None:
        self._db = db
        #: Set when a lane that has no entry in `_fetched` may have jobs.
        self.is_outdated = True
        #: By lane, in the order of their next turns.
        self._fetched: dict[str, deque[outbox.Queued]] = {}
        self._last_seq: dict[str, int] = {}
        self._running, self._lock = Counter[str](), threading.Lock()

    def take(self, _: int) -> list[_Turn]:
        """Only one thread at a time may call it."""
        if self.is_outdated:
            self.is_outdated = False
            try:
                for lane in lanes.with_queued_jobs(self._db, MASTER):
                    self._fetched.setdefault(lane, deque())
            except BaseException:
                self.is_outdated = True
                raise
        for lane in sorted(self._fetched, key=self._running.__getitem__):
            if self._running[lane] >= _THREADS_OF_A_LANE:
                break
            after = self._last_seq.get(lane, 0)
            jobs = self._fetched[lane] or deque(outbox.queued_runners(self._db, lane, after))
            del self._fetched[lane]
            if jobs:
                self._fetched[lane], self._last_seq[lane] = jobs, jobs[-1].seq
                with self._lock:
                    self._running[lane] += 1
                return [_Turn(lane, jobs.popleft())]
        return []

    def end(self, turn: _Turn) -> None:
        with self._lock:
            self._running[turn.lane] -= 1


class MasterJobRunner:
    """Runs the master's own jobs: alerts on one thread, and the others on a pool."""

    def __init__(self, services: Services, workers: Workers, tickets: Tickets) -> None:
        self._services = services
        self._store = services.store
        self._workers = workers
        self._tickets = tickets
        self._queue = _FairQueue(self._store)
        self.alerts = _AlertWriter(services, tickets)
        self.pool = WorkerPool("jobs", _THREADS, workers, self._queue.take, self._take_turn)

    def start(self) -> None:
        for jid in outbox.delivered_to(self._store, MASTER):
            self._finish(jid, INTERRUPTED)
        self._store.listen(outbox.TOPIC, self._on_new_jobs)
        self._workers.repeat("alerts", self.alerts.step, self.alerts.wake)
        self._on_new_jobs(None)

    def _on_new_jobs(self, minions: set[str] | None) -> None:
        if minions is None or MASTER in minions:
            self._queue.is_outdated = True
            self.alerts.wake()
            self.pool.wake()

    def _take_turn(self, turn: _Turn) -> None:
        try:
            self._run(turn.queued)
        finally:
            self._queue.end(turn)
            self.pool.wake()

    def _run(self, queued: outbox.Queued) -> None:
        job, services = queued.job, self._services
        context: Context | RunnerContext
        if job.client == "caller":
            context = CallerContext(services, job)
        else:
            context = _runner_context(services, self._tickets, job)
        run_job(
            self._workers,
            job,
            job.client,
            queued.expires,
            context,
            may_start=partial(self._may_start, queued.seq),
            finish=self._finish,
        )

    def _may_start(self, seq: int, jid: str, idempotent: bool) -> bool:
        """Whether the job is still queued. A pause may have held it since it was fetched."""
        if idempotent:
            self._store.require_membership()
            return bool(outbox.may_start(self._store, [seq]))
        with self._store.transaction() as tx:
            if is_queued := bool(outbox.may_start(tx, [seq])):
                outbox.mark_delivered(tx, [(jid, MASTER)])
        return is_queued

    def _finish(self, jid: str, result: Result) -> None:
        with self._store.transaction() as tx:
            # A job that started a playbook run gets its return when the run ends.
            if not runs.exists(tx, jid):
                outbox.record_returns(tx, MASTER, {jid: result})
