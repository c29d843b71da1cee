"""The schedule as it stands: the settings, then pillar, then what functions have changed."""

import logging
import time
from pathlib import Path
from typing import Any

import msgspec

from sentinel.core.config.loader import load_minion
from sentinel.core.schedule.definition import RawJob, ScheduledJob, parse_job, read_section
from sentinel.core.schedule.timing import Now, Timer
from sentinel.core.secrets.masking import refuse_secrets
from sentinel.core.secrets.patterns import mask_declared_arguments, mask_declared_return
from sentinel.core.spool import Spool
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.host import facts
from sentinel.model.errors import Invalid, Place, SentinelError, brief, suggest
from sentinel.model.events import parse_data
from sentinel.model.jobs import INTERRUPTED, Job, Result, salt_arguments
from sentinel.model.names import derive_id, new_id
from sentinel.model.records import EventRecord, Lane
from sentinel.model.values import Data, normalise, printable, to_json

log = logging.getLogger(__name__)

#: Also names the counter that tells the daemon of a change made by `call`.
TOPIC = "schedule"

_PILLAR, _ADDED, _SWITCHED = "pillar", "schedule.add", "switched"


class Run(msgspec.Struct, frozen=True):
    name: str
    job: Job
    return_job: bool
    metadata: Data


def now() -> Now:
    return Now(time.time(), facts.boot_clock(), facts.boot_id())


def forget_timers(tx: Transaction) -> None:
    """After a restore, reset all timers: a job that was due in the copy may have run since."""
    tx.execute("UPDATE schedule_runs SET timer = NULL, requested = 0")
    _record_change(tx)


def _record_change(tx: Transaction) -> None:
    set_counter(tx, TOPIC, counter(tx, TOPIC) + 1)
    tx.notify(TOPIC)


def _section(db: Reader, source: str) -> Any:
    sql = "SELECT section FROM schedule_sources WHERE source = ?"
    return msgspec.json.decode(scalar(db, sql, source, default="{}"))


def _save_section(tx: Transaction, source: str, section: Any) -> None:
    tx.execute("INSERT OR REPLACE INTO schedule_sources VALUES (?, ?)", source, to_json(section))
    _record_change(tx)


class ScheduleStore:
    """Keeps the schedule, its timers and runs, for the scheduler and the `schedule.*` functions."""

    def __init__(self, store: Store, spool: Spool, minion: str, folder: Path) -> None:
        self._store = store
        self._spool = spool
        self._minion = minion
        self._folder = folder

    def written(self) -> dict[str, RawJob]:
        settings = load_minion(self._folder).settings
        return {
            **read_section(settings.schedule, Place(str(self._folder / "minion"))),
            **read_section(_section(self._store, _PILLAR), Place(_PILLAR)),
            **read_section(_section(self._store, _ADDED), Place(_ADDED)),
        }

    def switches(self) -> dict[str, bool]:
        """Which jobs are on or off. This is stored apart, so edits of a job still take effect."""
        switches: dict[str, bool] = _section(self._store, _SWITCHED)
        return switches

    def jobs(self) -> dict[str, Data]:
        switches, jobs = self.switches(), {}
        for name, (options, _) in self.written().items():
            fields = normalise(options) if isinstance(options, dict) else {}
            jobs[name] = {**fields, "enabled": switches.get(name, fields.get("enabled", True))}
        return jobs

    def _find(self, name: str) -> RawJob:
        if name not in (written := self.written()):
            hint = suggest(name, written)
            raise SentinelError(f"there is no scheduled job {brief(name)}", hint=hint)
        return written[name]

    def take_pillar(self, pillar: Data) -> None:
        section = normalise(pillar.get("schedule") or {})
        read_section(section, Place(_PILLAR))
        refuse_secrets(section, "pillar's schedule")
        if section != _section(self._store, _PILLAR):
            with self._spool.urgent() as tx:
                _save_section(tx, _PILLAR, section)

    def put(self, name: str, options: Data, *, test: bool) -> None:
        if name == "enabled":
            raise Invalid("a job cannot be called enabled")
        parse_job(name, options)
        refuse_secrets(options, "the scheduled job")
        if not test:
            self._change(name, {_ADDED: normalise(options), _SWITCHED: None})

    def delete(self, name: str, *, test: bool) -> None:
        if (at := self._find(name).at).file != _ADDED:
            hint = "take it out there, or use schedule.disable_job"
            raise SentinelError(f"{name} is defined in {at}", hint=hint)
        if not test:
            self._change(name, {_ADDED: None, _SWITCHED: None})

    def switch(self, name: str, enabled: bool, *, test: bool) -> None:
        self._find(name)
        if not test:
            self._change(name, {_SWITCHED: enabled})

    def _change(self, name: str, values: Data) -> None:
        """Set the job's value in each source. None removes it from that source."""
        with self._spool.urgent() as tx:
            for source, value in values.items():
                section = {**_section(tx, source), name: value}
                _save_section(tx, source, {k: v for k, v in section.items() if v is not None})

    def request_run(self, name: str, *, force: bool) -> None:
        entry = parse_job(name, *self._find(name))
        if not (force or self.switches().get(name, entry.enabled)):
            raise SentinelError(f"{name} is disabled", hint="pass force=true to run it anyway")
        with self._spool.urgent() as tx:
            tx.upsert("schedule_runs", {"name": name}, requested=1)
            _record_change(tx)

    def next_run(self, name: str) -> float | None:
        entry, timer = parse_job(name, *self._find(name)), self.timers().get(name)
        if not (timer and self.switches().get(name, entry.enabled)):
            return None
        return time.time() + timer.remaining(entry, now())

    def timers(self) -> dict[str, Timer]:
        rows = self._store.query("SELECT name, timer FROM schedule_runs WHERE timer IS NOT NULL")
        return {name: msgspec.json.decode(timer, type=Timer) for name, timer in rows}

    def known_runs(self) -> dict[str, bool]:
        """Each job that has had a timer, and whether a run of it is asked for."""
        rows = self._store.query("SELECT name, requested FROM schedule_runs")
        return {name: bool(requested) for name, requested in rows}

    def forget_runs_except(self, names: set[str]) -> None:
        if gone := [(name,) for name in self.known_runs().keys() - names]:
            with self._spool.urgent() as tx:
                sql = "DELETE FROM schedule_runs WHERE name = ? AND running IS NULL"
                tx.execute_many(sql, gone)

    def save_timer(self, name: str, timer: Timer | None, *, missed: bool = False) -> None:
        with self._spool.urgent() as tx:
            tx.upsert("schedule_runs", {"name": name}, timer=timer and to_json(timer))
            if missed:
                self._spool.notice(tx, f"schedule/{name}/missed", {"schedule": name})

    def begin_run(self, name: str, entry: ScheduledJob, timer: Timer | None) -> Run:
        """The start commits with the next due time, so a crash repeats no run."""
        job = Job(new_id(), "local", entry.function, entry.args, entry.kwargs)
        run = Run(name, job, entry.return_job, normalise(entry.metadata))
        with self._spool.urgent() as tx:
            row = {"timer": timer and to_json(timer), "running": to_json(run), "requested": 0}
            tx.upsert("schedule_runs", {"name": name}, **row)
        return run

    def finish_run(self, run: Run, result: Result) -> None:
        """Store a run's return. Raises while the spool is full, to leave the reserve alone."""
        with self._spool.ordinary() as tx:
            self._finish(tx, run, result, "events")

    def recover_runs(self) -> None:
        """At start: report what a crash cut off."""
        for (text,) in self._store.query("SELECT running FROM schedule_runs WHERE running != ''"):
            with self._spool.urgent() as tx:
                self._finish(tx, msgspec.json.decode(text, type=Run), INTERRUPTED, "urgent")

    def _finish(self, tx: Transaction, run: Run, result: Result, lane: Lane) -> None:
        if run.return_job:
            tag = f"sentinel/minion/{self._minion}/schedule/{run.name}/ret"
            # The same key each time, so that a restored store reports no run twice.
            key = derive_id("schedule", run.job.jid)
            record = EventRecord(key, tag, _event_data(run, result), time.time())
            self._spool.append(tx, lane, [record])
        tx.execute("UPDATE schedule_runs SET running = NULL WHERE name = ?", run.name)
        if result.status != "ok":
            reason = printable(str(result.value)[:200])
            log.warning("scheduled job %s: %s: %s", run.name, result.status, reason)


def _event_data(run: Run, result: Result) -> Data:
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
