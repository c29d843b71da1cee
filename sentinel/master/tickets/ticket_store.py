"""Tickets and notices: one ticket for each key, and a queued message for each receiver."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from sentinel.control.eventlog import log as eventlog
from sentinel.control.incidents import incident_store
from sentinel.control.incidents.incident_store import Incident, Incidents
from sentinel.control.jobs.lanes import ticket_key
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader, query_among
from sentinel.core.store.database import Store, Transaction
from sentinel.master.tickets import message_queue, storms
from sentinel.model.errors import Invalid, NoAnswer, brief, suggest
from sentinel.model.events import Cause, Event
from sentinel.model.jobs import Job
from sentinel.model.names import MASTER, derive_id
from sentinel.model.units import format_time
from sentinel.model.values import Data, to_json
from sentinel.plugin.tickets import Message, Severity, rank

#: A key that has been quiet for this long opens a new ticket.
KEY_MEMORY = 7 * 86400
#: After this many, a ticket's repeats wait for `_COMBINE_DELAY`, and several share one comment.
MAX_SINGLE_REPEATS = 50
_COMBINE_DELAY = 2.0
#: After this long, the same facts count as new: the trouble has come back, or has not ended.
_UNCHANGED_FOR = 3600
_TAGS = {"open": "opened", "repeat": "repeated", "comment": "commented", "close": "closed"}


class Ticket(msgspec.Struct, omit_defaults=True):
    """The stored state of the ticket for one key."""

    id: str
    title: str
    severity: Severity
    receivers: list[str]
    repeats: int = 0
    closed: bool = False
    #: A digest of what the last alert said, and when that was first said.
    alert_digest: str = msgspec.field(default="", name="facts")
    alert_since: float = msgspec.field(default=0, name="facts_since")
    #: The key's earlier tickets, of lower severity. They close with this one.
    earlier: list[str] = []
    #: Set if this is a storm's ticket.
    counts: storms.StormCounts | None = None
    #: Set if the alert is only counted in a storm's ticket, whose id it then has.
    folded: bool = False


def find(db: Reader, key: str) -> Ticket | None:
    rows = db.query("SELECT body FROM tickets WHERE key = ?", derive_id(key))
    return msgspec.json.decode(rows[0][0], type=Ticket) if rows else None


class _Batch:
    """One transaction's tickets. It reads them together, and writes each of them once."""

    def __init__(self, tx: Transaction, jobs: Sequence[Job], keys: Sequence[str]) -> None:
        self.tx, self.rates = tx, storms.Rates(tx)
        #: The receivers and storms' tickets for which a message is known to wait untried.
        self.waiting: set[tuple[str, str]] = set()
        self._tickets: dict[str, Ticket | None] = dict.fromkeys(map(derive_id, keys))
        sql = "SELECT key, body FROM tickets WHERE key IN"
        for key, body in query_among(tx, sql, list(self._tickets)):
            self._tickets[key] = msgspec.json.decode(body, type=Ticket)
        causes = list({job.cause.event for job in jobs if job.cause.event})
        self._events = {event.id: event for event in eventlog.by_id(tx, causes)}
        self.incidents, self._incident_ids = Incidents(tx), incident_store.ids_by_event(tx, causes)

    def find(self, key: str) -> Ticket | None:
        if (stored_key := derive_id(key)) not in self._tickets:
            self._tickets[stored_key] = find(self.tx, key)
        return self._tickets[stored_key]

    def save(self, key: str, ticket: Ticket) -> None:
        self._tickets[stored_key := derive_id(key)] = ticket
        self.tx.defer(_write, (stored_key, ticket))

    def incident_behind(self, cause: Cause) -> Incident | None:
        return self.incidents.get(self._incident_ids.get(cause.event or ""))

    def event_behind(self, cause: Cause) -> Event | None:
        return self._events.get(cause.event or "")


def _write(tx: Transaction, saved: list[tuple[str, Ticket]]) -> None:
    now = time.time()
    tx.insert_many(
        "tickets",
        "key, id, seen, body",
        [(key, ticket.id, now, to_json(ticket)) for key, ticket in dict(saved).items()],
        "ON CONFLICT (key) DO UPDATE "
        "SET id = excluded.id, seen = excluded.seen, body = excluded.body",
    )


class Tickets:
    """What the `ticket` and `notify` runners call. Running a job again changes nothing."""

    def __init__(
        self, store: Store, receivers: Collection[str], batch: _Batch | None = None
    ) -> None:
        self._store = store
        self._receivers = receivers
        self._batch = batch

    def within(self, tx: Transaction, jobs: Sequence[Job]) -> "Tickets":
        """The same tickets, for running these jobs in one transaction of the caller's."""
        keys = [key for job in jobs if (key := ticket_key(job))]
        return Tickets(self._store, self._receivers, _Batch(tx, jobs, keys))

    @contextmanager
    def _batch_for(self, job: Job) -> Iterator[_Batch]:
        if self._batch:
            yield self._batch
        else:
            with self._store.transaction() as tx:
                yield _Batch(tx, [job], [])

    def _receivers_in(self, section: str, names: list[str] | None) -> list[str]:
        known = [
            each.partition(".")[2] for each in self._receivers if each.startswith(f"{section}.")
        ]
        for name in set(names or ()) - set(known):
            hint = suggest(name, known) or f"add it under `{section}` in the master's settings"
            raise Invalid(f"there is no receiver {brief(name)}", hint=hint)
        return [f"{section}.{name}" for name in names or known]

    def _still_set_up(self, ticket: Ticket) -> list[str]:
        return [each for each in ticket.receivers if each in self._receivers]

    def open(self, job: Job, key: str | None, to: list[str] | None, **fields: Any) -> Data:
        """The id comes from the job, so a receiver sees the same one however often it is sent."""
        id, receivers = derive_id(key or job.jid, job.jid), self._receivers_in("tickets", to)
        with self._batch_for(job) as batch:
            incident = None if key else batch.incident_behind(job.cause)
            key = (incident.ticket or incident.new_ticket_key()) if incident else key or job.jid
            message, ticket = _message(job, id, id, "open", key, fields), batch.find(key)
            # Skip a job that already ran before a crash.
            if not (ticket and _was_recorded(batch.tx, id)):
                if incident and not _add_to_incident(batch.tx, incident, message):
                    _announce(batch.tx, f"sentinel/ticket/{id}/folded", message, job.cause)
                    return {"id": id, "key": key, "new": False, "folded": True}
                ticket = self._apply_alert(batch, ticket, message, job.cause, receivers, incident)
                batch.save(key, ticket)
        return {"id": ticket.id, "key": key, "new": ticket.id == id, "folded": ticket.folded}

    def _apply_alert(
        self,
        batch: _Batch,
        ticket: Ticket | None,
        message: Message,
        cause: Cause,
        receivers: list[str],
        incident: Incident | None,
    ) -> Ticket:
        event, earlier = batch.event_behind(cause), []
        is_campaign = incident and incident.kind == "attempts" and incident.sources > 1
        if ticket and (ticket.closed or ticket.folded):
            ticket = None
        if ticket:
            receivers = list(dict.fromkeys([*self._still_set_up(ticket), *receivers]))
            # A mere comment changes no priority and pages nobody. An incident has one ticket, which
            # is raised, and any other key gets a second one.
            is_more_severe = rank(message.severity) > rank(ticket.severity)
            if is_more_severe and incident:
                ticket.title, ticket.severity, message.escalates = (
                    message.title,
                    message.severity,
                    True,
                )
            elif is_more_severe:
                earlier = [*ticket.earlier, ticket.id]
                ticket = None
            elif is_campaign and _count_in_storm(batch, message, cause, receivers, ticket):
                return ticket
        if not ticket:
            if not earlier and (storm := _count_in_storm(batch, message, cause, receivers)):
                return Ticket(storm.id, message.title, message.severity, [], folded=True)
            ticket = Ticket(message.id, message.title, message.severity, [], earlier=earlier)
        else:
            message.action, message.ticket = "repeat", ticket.id
            ticket.repeats += 1
        digest, now = _digest(message, event), time.time()
        message.unchanged = (
            digest == ticket.alert_digest and 0 <= now - ticket.alert_since < _UNCHANGED_FOR
        )
        if not message.unchanged:
            ticket.alert_digest, ticket.alert_since = digest, now
        ticket.receivers = receivers
        is_urgent = message.severity == "critical" or message.escalates
        delay = _COMBINE_DELAY if ticket.repeats > MAX_SINGLE_REPEATS and not is_urgent else 0
        _hurry_counts(batch.tx, ticket)
        _record_and_queue(batch.tx, message, cause, receivers, delay, ticket.severity)
        return ticket

    def follow_up(self, job: Job, key: str, action: str, body: str) -> Data:
        with self._batch_for(job) as batch:
            tx, ticket = batch.tx, batch.find(key)
            if not ticket or (ticket.closed and action == "comment"):
                hint = "give the `key` that ticket.open was given"
                raise NoAnswer(f"no open ticket has the key {brief(key)}", hint=hint)
            id = derive_id(key, job.jid)
            if not (ticket.closed or _was_recorded(tx, id)):
                ticket.closed = action == "close"
                fields = {"title": ticket.title, "severity": ticket.severity, "body": body}
                message = _message(job, id, ticket.id, action, key, fields)
                receivers = self._still_set_up(ticket)
                _hurry_counts(tx, ticket)
                if ticket.closed:
                    _close_incident(batch, key, job, body)
                if ticket.folded:
                    _announce(tx, f"sentinel/ticket/{ticket.id}/folded", message, job.cause)
                else:
                    # If all of its receivers were replaced, the new ones get the message.
                    _record_and_queue(
                        tx, message, job.cause, receivers or self._receivers_in("tickets", None)
                    )
                for other in ticket.earlier if ticket.closed else ():
                    message = _message(job, derive_id(id, other), other, action, key, fields)
                    _record_and_queue(tx, message, job.cause, receivers)
                batch.save(key, ticket)
        return {"id": ticket.id, "key": key}

    def notify(
        self,
        job: Job,
        to: list[str] | None,
        *,
        page: tuple[str, str] | None = None,
        page_to: Collection[str] = (),
        **fields: Any,
    ) -> Data:
        """Only the receivers in `page_to` get the page. A notice with one is never folded."""
        id, receivers = derive_id("notice", job.jid), self._receivers_in("notify", to)
        message, cause = _message(job, id, id, "notice", id, fields), job.cause
        with self._batch_for(job) as batch:
            tx = batch.tx
            if not _was_recorded(tx, id) and (
                page or not _count_in_storm(batch, message, cause, receivers)
            ):
                _announce(tx, f"sentinel/notice/{id}/sent", message, cause)
                with_page = msgspec.structs.replace(message, page=page or msgspec.UNSET)
                for receiver in receivers:
                    queued = with_page if receiver in page_to else message
                    message_queue.add(tx, receiver, queued, cause)
        return {"id": id, "to": [each.partition(".")[2] for each in receivers]}

    def prune(self) -> None:
        oldest = time.time() - KEY_MEMORY
        waits = "SELECT 1 FROM messages WHERE state = 'queued' AND messages.ticket = tickets.id"
        kept = "SELECT 1 FROM tickets WHERE tickets.id = messages.ticket"
        unused = f"state != 'queued' AND due < ? AND (reference IS NULL OR NOT EXISTS ({kept}))"
        has_incident = "SELECT 1 FROM incidents WHERE incidents.ticket = tickets.key"
        is_over = f"seen < ? AND NOT EXISTS ({waits}) AND NOT EXISTS ({has_incident})"
        delete_in_batches(self._store, "tickets", "key", is_over, oldest)
        delete_in_batches(self._store, "messages", "seq", unused, oldest)
        delete_in_batches(self._store, "ticket_rates", "name", "seen < ?", oldest)


def _add_to_incident(tx: Transaction, incident: Incident, alert: Message) -> bool:
    """Returns False if a person has judged the incident, and the alert is no more severe."""
    if incident.verdict and rank(alert.severity) <= rank(incident.severity):
        return False
    if is_outranked := incident.is_outranked_by(alert.severity, is_alert=True):
        incident.set_title(incident_store.masked(alert.title), alert.severity, is_alert=True)
    if incident.status == "closed":
        incident.status, incident.verdict = "open", None
        incident_store.add_note(tx, incident, "reopened", None, incident_store.masked(alert.title))
    if is_outranked or not incident.ticket:
        incident.ticket = alert.key
        incident_store.save(tx, incident)
    return True


def _close_incident(batch: _Batch, key: str, job: Job, body: str) -> None:
    if (incident := batch.incidents.with_ticket(key)) and incident.status == "open":
        incident.status, user = "closed", job.asker.name if job.asker else MASTER
        text = incident_store.masked(body) or "with its ticket"
        incident_store.add_note(batch.tx, incident, "closed", user, text)


def _hurry_counts(tx: Transaction, ticket: Ticket) -> None:
    for receiver in ticket.counts.updates if ticket.counts else ():
        message_queue.hurry(tx, receiver, ticket.id)


def _count_in_storm(
    batch: _Batch, alert: Message, cause: Cause, receivers: list[str], own: Ticket | None = None
) -> Ticket | None:
    """If the alert is part of a storm, counts it in the storm's ticket and returns that.

    With `own`, the open ticket of its incident, it is counted there.
    """
    tx, host = batch.tx, _host_of(alert, batch.event_behind(cause))
    pattern = storms.title_pattern(alert, host)
    if not (storm := batch.rates.detect(alert, pattern, receivers)):
        return None
    id, key = derive_id("storm", alert.id), alert.key if own else storm.key
    if not (ticket := own or batch.find(key)) or ticket.closed:
        ticket = Ticket(id, storm.title, alert.severity, receivers)
    counts = ticket.counts = ticket.counts or storms.StormCounts(
        time.time(), alert.full_text()[:600]
    )
    counts.add(alert, host, pattern)
    # A message gets the latest counts when it is first tried, so one in the queue is enough.
    untold = [
        receiver
        for receiver in receivers
        if (receiver, ticket.id) not in batch.waiting
        and not message_queue.is_untried(tx, receiver, ticket.id, counts.updates.get(receiver, ""))
    ]
    batch.waiting.update((receiver, ticket.id) for receiver in receivers)
    if (opens := ticket.id == id) or untold:
        update = msgspec.structs.replace(
            alert,
            action="open" if opens else "repeat",
            id=id,
            ticket=ticket.id,
            key=key,
            title=ticket.title,
            body=counts.text(ticket.id),
            details=counts.details(),
            cause=None,
        )
        if opens:
            _announce(tx, f"sentinel/ticket/{ticket.id}/opened", update, cause)
        for receiver in untold:
            message_queue.add(tx, receiver, update, cause, 0 if opens else counts.update_delay())
            counts.updates[receiver] = id
    batch.save(key, ticket)
    folded = msgspec.structs.replace(alert, ticket=ticket.id)
    _announce(tx, f"sentinel/ticket/{ticket.id}/folded", folded, cause)
    return ticket


def _host_of(alert: Message, event: Event | None) -> str | None:
    """A health problem's ticket has no event behind it, and names its host in the details."""
    details = alert.details if isinstance(alert.details, dict) else {}
    origin = event.origin if event else details.get("origin")
    return origin[:255] if isinstance(origin, str) and origin != MASTER else None


def _digest(message: Message, event: Event | None) -> str:
    """A digest of the alert's facts. It covers the event, since a rule's words may not vary."""
    seen = [event.origin, event.tag, event.data] if event else message.cause
    return derive_id(
        to_json([message.title, message.body, message.severity, message.details, seen])
    )


def _was_recorded(tx: Transaction, message: str) -> bool:
    return not eventlog.is_new(tx, derive_id("told", message))


def _message(job: Job, id: str, ticket: str, action: str, key: str, fields: Data) -> Message:
    head = {"action": action, "id": id, "ticket": ticket, "key": key}
    source = {"time": format_time(time.time()), "rule": job.cause.rule, "cause": job.cause.event}
    return msgspec.convert(head | source | fields, Message)


def _announce(tx: Transaction, tag: str, message: Message, cause: Cause) -> None:
    eventlog.emit(tx, tag, msgspec.to_builtins(message), cause, id=derive_id("told", message.id))


def _record_and_queue(
    tx: Transaction,
    message: Message,
    cause: Cause,
    receivers: list[str],
    delay: float = 0,
    priority: Severity | None = None,
) -> None:
    _announce(tx, f"sentinel/ticket/{message.ticket}/{_TAGS[message.action]}", message, cause)
    for receiver in receivers:
        message_queue.add(tx, receiver, message, cause, delay, priority)
