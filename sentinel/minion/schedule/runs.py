"""The record of each run. Its start commits with the next due time, so a crash repeats none."""

import logging
import time

import msgspec

from sentinel.core.schedule.definition import ScheduledJob
from sentinel.core.schedule.timing import Timer
from sentinel.core.secrets.patterns import mask_declared_arguments, mask_declared_return
from sentinel.core.spool import Spool
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid
from sentinel.model.events import parse_data
from sentinel.model.jobs import INTERRUPTED, Job, Result, salt_arguments
from sentinel.model.names import derive_id, new_id
from sentinel.model.records import EventRecord, Lane
from sentinel.model.values import Data, normalise, printable, to_json

log = logging.getLogger(__name__)


class Run(msgspec.Struct, frozen=True):
    name: str
    job: Job
    return_job: bool
    metadata: Data


class Runs:
    """Stores each scheduled job's timer and current run, and spools the returns."""

    def __init__(self, store: Store, spool: Spool, minion: str) -> None:
        self._store = store
        self._spool = spool
        self._minion = minion

    def known(self) -> dict[str, bool]:
        """Each job that has had a timer, and whether a run of it is asked for."""
        rows = self._store.query("SELECT name, requested FROM schedule_runs")
        return {name: bool(requested) for name, requested in rows}

    def keep_only(self, names: set[str]) -> None:
        if gone := [(name,) for name in self.known().keys() - names]:
            with self._spool.urgent() as tx:
                sql = "DELETE FROM schedule_runs WHERE name = ? AND running IS NULL"
                tx.execute_many(sql, gone)

    def keep_timer(self, name: str, timer: Timer | None, *, missed: bool = False) -> None:
        with self._spool.urgent() as tx:
            _keep_timer(tx, name, timer)
            if missed:
                self._spool.notice(tx, f"schedule/{name}/missed", {"schedule": name})

    def begin(self, name: str, entry: ScheduledJob, timer: Timer | None) -> Run:
        job = Job(new_id(), "local", entry.function, entry.args, entry.kwargs)
        run = Run(name, job, entry.return_job, normalise(entry.metadata))
        with self._spool.urgent() as tx:
            _keep_timer(tx, name, timer)
            sql = "UPDATE schedule_runs SET running = ?, requested = 0 WHERE name = ?"
            tx.execute(sql, to_json(run), name)
        return run

    def finish(self, run: Run, result: Result) -> None:
        """Raises while the spool is full, so that returns cannot crowd out the reserve."""
        with self._spool.ordinary() as tx:
            self._finish(tx, run, result, "events")

    def recover(self) -> None:
        """At start: report what a crash cut off."""
        for (text,) in self._store.query("SELECT running FROM schedule_runs WHERE running != ''"):
            with self._spool.urgent() as tx:
                self._finish(tx, msgspec.json.decode(text, type=Run), INTERRUPTED, "urgent")

    def _finish(self, tx: Transaction, run: Run, result: Result, lane: Lane) -> None:
        if run.return_job:
            tag = f"sentinel/minion/{self._minion}/schedule/{run.name}/ret"
            # The same key each time, so that a restored store reports no run twice.
            key = derive_id("schedule", run.job.jid)
            self._spool.append(tx, lane, [EventRecord(key, tag, _data(run, result), time.time())])
        tx.execute("UPDATE schedule_runs SET running = NULL WHERE name = ?", run.name)
        if result.status != "ok":
            reason = printable(str(result.value)[:200])
            log.warning("scheduled job %s: %s: %s", run.name, result.status, reason)


def _keep_timer(tx: Transaction, name: str, timer: Timer | None) -> None:
    tx.execute("INSERT OR IGNORE INTO schedule_runs (name) VALUES (?)", name)
    tx.execute("UPDATE schedule_runs SET timer = ? WHERE name = ?", timer and to_json(timer), name)


def _data(run: Run, result: Result) -> Data:
    outcome = {
        "schedule": run.name,
        "jid": run.job.jid,
        "fun": run.job.function,
        "retcode": result.retcode,
        "success": result.status == "ok",
        "status": result.status,
    }
    # The master may lack this plug-in, and would then not know what it declares secret.
    function, failed = run.job.function, result.status != "ok"
    bulky = {
        "fun_args": mask_declared_arguments(function, salt_arguments(run.job)),
        "metadata": run.metadata,
        "return": mask_declared_return(function, result.value, failed=failed),
    }
    try:
        return parse_data(outcome | bulky)
    except Invalid as error:
        return outcome | {"fun_args": [], "metadata": {}, "return": f"Left out: {error.message}"}
