"""The schedule as it stands: the settings, then pillar, then what functions have changed."""

import time
from pathlib import Path
from typing import Any

import msgspec

from sentinel.core.config.loader import load_minion
from sentinel.core.schedule.definition import RawJob, parse_job, read_section
from sentinel.core.schedule.timing import Now, Timer
from sentinel.core.secrets.masking import refuse_secrets
from sentinel.core.spool import Spool
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.host import facts
from sentinel.model.errors import Invalid, Place, SentinelError, brief, suggest
from sentinel.model.values import Data, normalise, to_json

#: Also names the counter that tells the daemon of a change made by `call`.
TOPIC = "schedule"

_PILLAR, _ADDED, _SWITCHED = "pillar", "schedule.add", "switched"


def now() -> Now:
    return Now(time.time(), facts.boot_clock(), facts.boot_id())


def stored_timers(db: Reader) -> dict[str, Timer]:
    rows = db.query("SELECT name, timer FROM schedule_runs WHERE timer IS NOT NULL")
    return {name: msgspec.json.decode(timer, type=Timer) for name, timer in rows}


def forget_timers(tx: Transaction) -> None:
    """After a restore, reset all timers: a job that was due in the copy may have run since."""
    tx.execute("UPDATE schedule_runs SET timer = NULL, requested = 0")
    _note_change(tx)


def _note_change(tx: Transaction) -> None:
    set_counter(tx, TOPIC, counter(tx, TOPIC) + 1)
    tx.notify(TOPIC)


def _section(db: Reader, source: str) -> Any:
    sql = "SELECT section FROM schedule_sources WHERE source = ?"
    return msgspec.json.decode(scalar(db, sql, source, default="{}"))


def _keep_section(tx: Transaction, source: str, section: Any) -> None:
    tx.execute("INSERT OR REPLACE INTO schedule_sources VALUES (?, ?)", source, to_json(section))
    _note_change(tx)


class ScheduleStore:
    """Reads and changes the schedule, for the scheduler and the `schedule.*` functions."""

    def __init__(self, store: Store, spool: Spool, folder: Path) -> None:
        self._store = store
        self._spool = spool
        self._folder = folder

    def _configured(self) -> dict[str, RawJob]:
        settings = load_minion(self._folder).settings
        return {
            **read_section(settings.schedule, Place(str(self._folder / "minion"))),
            **read_section(_section(self._store, _PILLAR), Place(_PILLAR)),
        }

    def written(self) -> dict[str, RawJob]:
        return self._configured() | read_section(_section(self._store, _ADDED), Place(_ADDED))

    def switches(self) -> dict[str, bool]:
        """Kept apart, so that switching a job off does not freeze the rest of it."""
        switches: dict[str, bool] = _section(self._store, _SWITCHED)
        return switches

    def jobs(self) -> dict[str, Data]:
        switches, jobs = self.switches(), {}
        for name, (options, _) in self.written().items():
            given = normalise(options) if isinstance(options, dict) else {}
            jobs[name] = {**given, "enabled": switches.get(name, given.get("enabled", True))}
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
                _keep_section(tx, _PILLAR, section)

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
                _keep_section(tx, source, {k: v for k, v in section.items() if v is not None})

    def request_run(self, name: str, *, force: bool) -> None:
        entry = parse_job(name, *self._find(name))
        if not (force or self.switches().get(name, entry.enabled)):
            raise SentinelError(f"{name} is disabled", hint="pass force=true to run it anyway")
        with self._spool.urgent() as tx:
            tx.execute("INSERT OR IGNORE INTO schedule_runs (name) VALUES (?)", name)
            tx.execute("UPDATE schedule_runs SET requested = 1 WHERE name = ?", name)
            _note_change(tx)

    def next_run(self, name: str) -> float | None:
        entry, timer = parse_job(name, *self._find(name)), stored_timers(self._store).get(name)
        if not (timer and self.switches().get(name, entry.enabled)):
            return None
        return time.time() + timer.remaining(entry, now())
