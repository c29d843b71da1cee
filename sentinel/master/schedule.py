"""The master's schedule. A job and the next due time commit together, so no master repeats one."""

import logging
import time

import msgspec

from sentinel.control.eventlog import log as eventlog
from sentinel.control.jobs import outbox
from sentinel.control.jobs.submit import Submitter
from sentinel.core.config.settings import MasterConfig
from sentinel.core.schedule import timing
from sentinel.core.schedule.definition import ScheduledJob, parse_job, read_section
from sentinel.core.schedule.timing import Now, Timer
from sentinel.core.store.connection import Reader, StoreError
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Place, SentinelError, explain
from sentinel.model.events import NO_CAUSE
from sentinel.model.jobs import Request
from sentinel.model.names import ADMIN, Principal
from sentinel.model.values import normalise, to_json

log = logging.getLogger(__name__)

#: The wall clock may be stepped.
_LONGEST_WAIT = 1.0


def read_entries(config: MasterConfig) -> dict[str, ScheduledJob]:
    section = read_section(config.settings.schedule, Place(str(config.paths.config / "master")))
    entries = {
        name: parse_job(name, *written, client="runner") for name, written in section.items()
    }
    return {name: entry for name, entry in entries.items() if entry.enabled}


def _now() -> Now:
    """The leader may move to another host, so timers use only the wall clock."""
    return Now(wall := time.time(), wall, "")


def _stored_timers(db: Reader) -> dict[str, tuple[Timer, str]]:
    rows = db.query("SELECT name, timer, jid FROM timers")
    return {name: (msgspec.json.decode(timer, type=Timer), jid) for name, timer, jid in rows}


def _save_timer(tx: Transaction, name: str, timer: Timer, jid: str) -> None:
    tx.upsert("timers", {"name": name}, timer=to_json(timer), jid=jid)


class MasterScheduler:
    def __init__(
        self, submitter: Submitter, store: Store, entries: dict[str, ScheduledJob]
    ) -> None:
        self._submitter, self._store, self._entries = submitter, store, entries
        self._pause = 0.0
        known, now = _stored_timers(store), _now()
        if entries or known:
            with store.transaction() as tx:
                for name in known.keys() - entries.keys():
                    tx.execute("DELETE FROM timers WHERE name = ?", name)
                for name, entry in entries.items():
                    is_new = name not in known
                    at_once = is_new and not entry.cron and entry.run_on_start is None
                    if is_new or entry.run_on_start:
                        wait = 0 if at_once or entry.run_on_start else None
                        jid = "" if is_new else known[name][1]
                        _save_timer(tx, name, timing.set_timer(entry, now, wait), jid)

    def pause(self) -> float:
        return self._pause

    def step(self) -> None:
        self._pause, now = _LONGEST_WAIT, _now()
        for name, (timer, jid) in _stored_timers(self._store).items():
            entry = self._entries[name]
            was_stepped_back = not entry.cron and now.wall < timer.set_at.wall
            if was_stepped_back or not timer.fits(entry, now):
                with self._store.transaction() as tx:
                    _save_timer(tx, name, timing.set_timer(entry, now), jid)
                self._pause = 0
            elif (remaining := timer.remaining(entry, now)) > 0:
                self._pause = min(self._pause, remaining)
            elif outbox.is_open(self._store, jid):
                self._pause = min(self._pause, 0.1)
            else:
                self._run(name, entry, timer, now)
                self._pause = 0

    def _run(self, name: str, entry: ScheduledJob, timer: Timer, now: Now) -> None:
        with self._store.transaction() as tx:
            # A commit that seemed to fail may have started it after all.
            if _stored_timers(tx)[name][0] != timer:
                return
            jid = ""
            if timing.is_missed(entry, timer, now):
                _announce(tx, name, "missed")
            else:
                jid = self._submit(tx, name, entry)
            _save_timer(tx, name, timing.next_timer(entry, timer, now), jid)

    def _submit(self, tx: Transaction, name: str, entry: ScheduledJob) -> str:
        request = Request("runner", entry.function, entry.args, entry.kwargs)
        principal = Principal(f"schedule:{name}", (ADMIN,))
        ttl = self._submitter.fleet.settings.job_ttl
        try:
            # A runner has no target, so nothing is resolved in this transaction.
            prepared = self._submitter.prepare(principal, NO_CAUSE, request)
            return self._submitter.enqueue(tx, prepared, ttl=ttl).jid
        except StoreError:
            raise
        except SentinelError as error:
            log.error("scheduled job %s: %s", name, error)
            _announce(tx, name, "refused", reason=normalise(explain(error)))
            return ""


def _announce(tx: Transaction, name: str, word: str, **data: str) -> None:
    tag = f"sentinel/master/schedule/{name}/{word}"
    eventlog.emit(tx, tag, {"schedule": name, **data})
