"""Advances each open run whenever something that it waits for has happened."""

import logging
import threading
import time
from collections import deque
from collections.abc import Container
from functools import partial
from typing import NamedTuple

from sentinel.control.eventlog import log as eventlog
from sentinel.control.jobs.submit import Submitter
from sentinel.core.store.connection import StoreError
from sentinel.core.store.database import Store, Transaction
from sentinel.core.targeting import tag_matcher
from sentinel.core.workers import Workers
from sentinel.model.errors import SentinelError, explain
from sentinel.model.events import Event
from sentinel.model.values import normalise, to_json
from sentinel.orchestrate import clock_changes, runs
from sentinel.orchestrate.definition.plan import Plan
from sentinel.orchestrate.engine import Advance, Watch, conclude
from sentinel.orchestrate.rendering import Renderer
from sentinel.orchestrate.run_transaction import MasterContext, RunTransaction

log = logging.getLogger(__name__)

#: Deadlines are by the wall clock, which may be stepped.
_LONGEST_WAIT = 1.0
#: How many runs may render templates or resolve targets at once.
_RENDERING_AT_ONCE = 16
_RUN_CHANGES = ("/started", "/cancelling", "/resumed")


class _OpenRun(NamedTuple):
    """What is kept in memory between the turns of a run."""

    plan: Plan
    renderer: Renderer


class Orchestrator:
    """Follows the event log for the open runs, on one thread."""

    def __init__(
        self,
        store: Store,
        submitter: Submitter,
        job_ttl: float,
        workers: Workers,
        connected: Container[str],
    ) -> None:
        self._store, self._workers = store, workers
        self._master = MasterContext(store, submitter, job_ttl, time.monotonic(), connected)
        self._since = self._master.since
        self._follower = eventlog.Follower(store, 0)
        self._watches: dict[str, Watch] = {}
        self._ready: dict[str, None] = {}
        self._open: dict[str, _OpenRun] = {}
        self._rendering_slots = threading.Semaphore(_RENDERING_AT_ONCE)
        #: The runs whose templates have been rendered since their last turn.
        self._rendered: deque[str] = deque()
        self._has_news = threading.Event()
        store.listen(eventlog.TOPIC, lambda _: self._has_news.set())
        self._run_started = threading.Event()
        self._run_started.set()
        store.listen(runs.TOPIC, lambda _: self._run_started.set())

    def wake(self) -> None:
        self._run_started.set()
        self._has_news.set()

    def _on_rendered(self, id: str) -> None:
        self._rendered.append(id)
        self._has_news.set()

    def step(self) -> None:
        if self._watches or self._ready:
            self._wait()
        else:
            # With no run open, the log is not even read.
            self._run_started.wait()
            self._run_started.clear()
            try:
                self._follower.position = eventlog.head(self._store)
                self._ready = dict.fromkeys(runs.open_ids(self._store))
            except StoreError:
                self._run_started.set()
                raise
        for id in list(self._ready):
            self._watches.pop(id, None)
            if watch := self._advance(id):
                self._watches[id] = watch
            del self._ready[id]

    def _wait(self) -> None:
        soonest = min((watch.due or 0 for watch in self._watches.values()), default=0)
        timeout = 0 if self._ready else min(max(0, soonest - time.time()), _LONGEST_WAIT)
        self._has_news.wait(timeout)
        self._has_news.clear()
        while self._rendered:
            self._ready[self._rendered.popleft()] = None
        # All of it, or many runs that poll would leave one page for each round of their turns.
        head = eventlog.head(self._store)
        while self._follower.position < head and (events := self._follower.take(0)):
            self._note_events(events)
        # After a step of the clock, each run's deadlines must be moved with it.
        if abs((since := self._master.since) - self._since) > clock_changes.SMALLEST_STEP:
            self._since = since
            self._ready |= dict.fromkeys(self._watches)
        now = time.time()
        self._ready |= {id: None for id, each in self._watches.items() if (each.due or 0) <= now}

    def _note_events(self, events: list[Event]) -> None:
        """Make the runs ready that these events concern."""
        for event in events:
            if event.tag.startswith("sentinel/playbook/") and event.tag.endswith(_RUN_CHANGES):
                self._ready[event.tag.split("/")[2]] = None
        ended = {id for event in events for id in _ids_in(event)}
        tags = {event.tag for event in events}
        patterns = {each for watch in self._watches.values() for each in watch.patterns}
        seen = {each for each in patterns if any(map(tag_matcher(each), tags))}
        for id, watch in self._watches.items():
            if watch.ids & ended or watch.patterns & seen:
                self._ready[id] = None

    def _advance_in(self, tx: Transaction, id: str, kept: _OpenRun) -> Watch | None:
        if not runs.exists(tx, id) or (run := runs.get(tx, id)).state != "running":
            return None
        before = to_json(run)
        run_tx = RunTransaction(tx, run, self._master, kept.renderer)
        clock_changes.correct(tx, run, run_tx.clock)
        watch = Advance(run_tx, kept.plan).advance()
        if to_json(run) != before:
            run.clock = run_tx.clock
            runs.save(tx, run)
        return watch

    def _take_turn(self, id: str) -> Watch | None:
        # If the turn fails, what was rendered for it is dropped.
        if not (kept := self._open.pop(id, None)):
            if not runs.exists(self._store, id):
                return None
            if (run := runs.get(self._store, id)).state != "running":
                return None
            fleet, on_done = self._master.submitter.fleet, partial(self._on_rendered, id)
            renderer = Renderer(fleet, self._workers, self._rendering_slots, on_done)
            kept = _OpenRun(run.plan(), renderer)
        kept.renderer.begin_turn()
        with self._store.transaction() as tx:
            watch = self._advance_in(tx, id, kept)
        if not watch:
            return None
        kept.renderer.end_turn()
        self._open[id] = kept
        if kept.renderer.is_busy:
            # A step that waits for its templates may be overdue already.
            return watch._replace(due=max(watch.due or 0, time.time() + _LONGEST_WAIT))
        return watch

    def _advance(self, id: str) -> Watch | None:
        try:
            return self._take_turn(id)
        except StoreError:
            raise
        except Exception as error:
            # For example, its plan no longer compiles. One run must not hold up the others.
            log.error(
                "run %s: %s", id, explain(error), exc_info=not isinstance(error, SentinelError)
            )
            with self._store.transaction() as tx:
                run = runs.get(tx, id)
                conclude(tx, run, "failed", normalise(explain(error)[:1000]), has_valid_plan=False)
                runs.save(tx, run)
            return None


def _ids_in(event: Event) -> list[str]:
    match event.tag.split("/"):
        case ["sentinel", "job", jid, "ret" | "expired", _]:
            return [jid]
        case ["sentinel", "approval", id, _] if isinstance(event.data.get("jobs"), list):
            return [id, *map(str, event.data["jobs"])]
    return []
