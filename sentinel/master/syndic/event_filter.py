"""Which of a region's events go up, and in what form."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import msgspec

from sentinel.control.compliance import reports as compliance
from sentinel.control.jobs import encrypted_returns
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.targeting import tag_matcher
from sentinel.master.reactor import verdicts
from sentinel.master.syndic import jobs
from sentinel.master.syndic.records import PassedEvent, PassedLease, PassedReturn
from sentinel.model.compliance import report_tag
from sentinel.model.errors import Invalid
from sentinel.model.events import Cause, Event
from sentinel.model.leases import Lease
from sentinel.model.names import MASTER, derive_id, is_name
from sentinel.model.records import Lane, LeaseRecord
from sentinel.model.units import format_time, parse_instant

_Chosen = PassedEvent | PassedLease | PassedReturn

_ENDING = re.compile(r"sentinel/job/[0-9a-f]+/(ret|expired)/[^/]+")
_LOST = "sentinel/master/lost"


def _is_lease(event: Event) -> bool:
    return event.origin != MASTER and event.tag.startswith("sentinel/lease/")


def _is_ending(event: Event) -> bool:
    """Whether it is a job's real return. Anyone may fire such a tag, but not choose the id."""
    return bool(_ENDING.fullmatch(event.tag)) and event.id == derive_id(event.tag)


class EventFilter:
    """Picks the events, returns and leases that the central master must get."""

    def __init__(self, db: Reader, patterns: list[str]) -> None:
        self._db = db
        self._matchers = list(map(tag_matcher, (*patterns, _LOST)))

    def choose(self, lane: Lane, events: Sequence[Event]) -> dict[str, _Chosen]:
        """The records to send, by event id. The region's reactor must have judged them."""
        chosen = dict((self._urgent if lane == "urgent" else self._events)(events))
        # The central master derives drift events from a report, so their verdicts go with it.
        related = {
            e.id: [e.id, *(compliance.notice_ids(e.id) if e.tag == report_tag(e.origin) else ())]
            for e in events
            if e.id in chosen
        }
        all_ids = [id for ids in related.values() for id in ids]
        judged_by = verdicts.rules_that_judged(self._db, all_ids)
        for id, record in chosen.items():
            rules = {rule for each in related[id] for rule in judged_by[each]}
            record.judged = sorted(filter(is_name, rules))
        return chosen

    def _events(self, events: Sequence[Event]) -> Iterator[tuple[str, _Chosen]]:
        for each in events:
            is_wanted = any(matches(each.tag) for matches in self._matchers)
            if each.tag == report_tag(each.origin) or (is_wanted and not _is_lease(each)):
                minion = each.origin if is_name(each.origin) else None
                cause = Cause(each.cause, None, each.depth)
                yield each.id, PassedEvent(minion, each.id, each.tag, each.data, each.time, cause)

    def _urgent(self, events: Sequence[Event]) -> Iterator[tuple[str, _Chosen]]:
        endings, leases = list(filter(_is_ending, events)), list(filter(_is_lease, events))
        jids = [jid for each in (*endings, *leases) if isinstance(jid := each.data.get("jid"), str)]
        central_ids = jobs.central_ids(self._db, jids)
        for each in endings:
            if jid := central_ids.get(each.data["jid"]):
                # The central master asked for it, and masks it again in its own log.
                data = encrypted_returns.with_original_return(self._db, each)
                yield each.id, PassedReturn(data["id"], jid, jobs.result_in(data))
        for each in leases:
            # Skip an event that has a lease's tag but not its fields.
            with contextlib.suppress(KeyError, TypeError, Invalid, msgspec.ValidationError):
                yield each.id, PassedLease(each.origin, self._lease(each, central_ids))

    def _lease(self, event: Event, central_ids: dict[str, str]) -> LeaseRecord:
        """Rebuild the lease from its event, in which secrets are masked."""
        data = event.data
        fields = {
            **data,
            "started": parse_instant(data["started"]),
            "expires": parse_instant(data["expires"]),
            "id": data["lease"],
            "jid": central_ids.get(data["jid"], data["jid"]),
            "cause": Cause(event.cause, data["rule"], event.depth),
        }
        # Only its latest state has a revision, so no earlier one can take its place.
        if body := scalar(self._db, "SELECT body FROM leases WHERE id = ?", data["lease"]):
            latest = msgspec.json.decode(body, type=Lease)
            same_expiry = format_time(latest.expires) == data["expires"]
            if same_expiry and bool(latest.ended) == bool(data["ended"]):
                fields["revision"] = latest.revision
        record = {"change": event.tag.rpartition("/")[2], "lease": fields, "time": event.time}
        return msgspec.convert(record, LeaseRecord)
