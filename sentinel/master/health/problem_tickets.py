"""Keeps one ticket open for each health problem, whatever the rules' modes and pauses."""

import time
from collections.abc import Container
from typing import Literal

import msgspec

from sentinel.control.jobs import outbox
from sentinel.control.jobs.submit import Submitter
from sentinel.core.problems import OpenProblem
from sentinel.core.store.database import Store
from sentinel.master.tickets.ticket_store import KEY_MEMORY
from sentinel.model.events import NO_CAUSE
from sentinel.model.jobs import Request
from sentinel.model.names import MASTER, Principal, derive_id
from sentinel.model.values import Data, to_json

#: A reminder keeps the ticket's key in use, so that the ticket can still be closed.
_REMINDER_INTERVAL = KEY_MEMORY / 2
_JOB_TTL = 86400
#: Bounds the time that one step holds the store's write lock.
_JOBS_PER_STEP = 100
#: A longer time between two steps means that the master was suspended, and is not counted.
_LONGEST_STEP = 3.0


class _TicketJob(msgspec.Struct):
    """The last job for a ticket."""

    action: Literal["open", "close"]
    jid: str
    time: float
    #: What the ticket says of the problem.
    summary: str
    grace: float


class _Timer(msgspec.Struct):
    """Seconds that a problem has been open since its ticket was updated, and since it ended."""

    open: float = 0
    gone: float = 0
    grace: float = 0


def ticket_key(found: OpenProblem) -> str:
    if found.source.startswith("beacon "):
        # Rules that open their own ticket for a failed beacon use this key, and so join this one.
        return f"blind-{found.origin}-{found.problem.key}"
    return f"health-{found.origin}-{derive_id(found.source, found.problem.key)[:12]}"


class ProblemTickets:
    def __init__(self, store: Store, submitter: Submitter, connected: Container[str]) -> None:
        self._store = store
        self._submitter = submitter
        self._connected = connected
        self._timers: dict[str, _Timer] = {}
        self._last_step = time.monotonic()

    def step(self, problems: list[OpenProblem]) -> None:
        current = {ticket_key(each): each for each in problems}
        rows = self._store.query("SELECT ticket, body FROM problem_tickets")
        sent = {key: msgspec.json.decode(body, type=_TicketJob) for key, body in rows}
        self._advance_timers(current, sent)
        due = [
            key
            for key in {**current, **sent}
            if self._is_due(key, current.get(key), sent.get(key))
            # Jobs run side by side, and a ticket must not be closed before it is opened.
            and not (key in sent and outbox.is_open(self._store, sent[key].jid))
        ]
        for key in due[:_JOBS_PER_STEP]:
            self._update_ticket(key, current.get(key), sent.get(key))

    def _advance_timers(self, current: dict[str, OpenProblem], sent: dict[str, _TicketJob]) -> None:
        """An intermittent problem adds up its time, so it opens one ticket and keeps it."""
        now = time.monotonic()
        elapsed, self._last_step = min(now - self._last_step, _LONGEST_STEP), now
        for key, last in sent.items():
            self._timers.setdefault(key, _Timer(grace=last.grace))
        for key, found in current.items():
            timer = self._timers.setdefault(key, _Timer())
            timer.gone, timer.grace = 0, found.problem.grace
            # An offline minion cannot report that its problem has ended.
            if found.origin == MASTER or found.origin in self._connected:
                timer.open += elapsed
            if key in sent and sent[key].summary == found.problem.summary:
                timer.open = 0
        for key in self._timers.keys() - current.keys():
            timer = self._timers[key]
            timer.gone += elapsed
            if timer.gone >= timer.grace and key not in sent:
                del self._timers[key]

    def _is_due(self, key: str, found: OpenProblem | None, last: _TicketJob | None) -> bool:
        timer = self._timers[key]
        if not found:
            return timer.gone >= timer.grace
        if last and last.summary == found.problem.summary:
            return abs(time.time() - last.time) > _REMINDER_INTERVAL
        return timer.open >= timer.grace

    def _update_ticket(self, key: str, found: OpenProblem | None, last: _TicketJob | None) -> None:
        with self._store.transaction() as tx:
            tx.execute("DELETE FROM problem_tickets WHERE ticket = ?", key)
            if not found and last and last.action == "close":
                return
            action: Literal["open", "close"] = "open" if found else "close"
            fields = _ticket_fields(found) if found else {"body": "The problem has ended."}
            request = Request("runner", f"ticket.{action}", [], {"key": key, **fields})
            by = Principal.internal("health")
            job = self._submitter.enqueue(
                tx, self._submitter.prepare(by, NO_CAUSE, request), ttl=_JOB_TTL
            )
            summary, grace = (found.problem.summary, found.problem.grace) if found else ("", 0.0)
            done = _TicketJob(action, job.jid, time.time(), summary, grace)
            tx.execute("INSERT INTO problem_tickets VALUES (?, ?)", key, to_json(done))
        self._timers[key].open = 0


def _ticket_fields(found: OpenProblem) -> Data:
    problem = found.problem
    host = "the master" if found.origin == MASTER else found.origin
    lines = [problem.summary]
    if problem.hint:
        lines.append(f"To fix it: {problem.hint}")
    lines.append("This ticket is closed when the problem ends. `sentinel status` lists all.")
    return {
        "title": f"Health problem on {host}: {problem.summary}"[:250],
        "body": "\n".join(lines),
        "severity": "high",
        "details": found.view(),
    }
