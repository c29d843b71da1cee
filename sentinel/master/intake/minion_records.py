"""Turns a minion's records into events, returns and leases. Nothing in them is taken on trust."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from sentinel.bus.wire import MALFORMED, Batch, Hello
from sentinel.control import feed_store, lease_records
from sentinel.control.eventlog import log as eventlog
from sentinel.control.jobs import fleet, minion_started, outbox
from sentinel.control.report_intake import store_if_report
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Transaction
from sentinel.master.intake.delivery import apply_to_each, finish_batch
from sentinel.master.reactor import minion_reports
from sentinel.model.errors import Invalid
from sentinel.model.events import Event
from sentinel.model.jobs import Result
from sentinel.model.records import EventRecord, LeaseRecord, Record, ReturnRecord, RuleReport
from sentinel.model.values import MAX_RETURN_BYTES, Data, check_size, normalise

_decode = msgspec.msgpack.Decoder(Record).decode
#: Room for what a record holds besides a return.
_ENVELOPE_BYTES = 4096
_TOLERATED_LAG = 300


def _parse_grains(hello: Hello) -> Data | None:
    try:
        grains: Data = normalise(msgspec.msgpack.decode(hello.grains, type=Data))
    except (Invalid, *MALFORMED):
        return None
    return grains


def has_new_grains(db: Reader, minion: str, hello: Hello) -> bool:
    return _parse_grains(hello) not in (None, fleet.stored_grains(db, minion))


def store_grains(tx: Transaction, minion: str, hello: Hello) -> None:
    if (grains := _parse_grains(hello)) is not None:
        fleet.store_grains(tx, minion, grains)


def _correct_time(event: Event, lag: float) -> Event:
    """Correct for a clock that is far behind, or new events would look like a backlog."""
    # An event that would then lie in the future is from before that clock was set back.
    if lag > _TOLERATED_LAG and event.time + lag <= event.received + 1:
        return msgspec.structs.replace(event, time=min(event.time + lag, event.received))
    return event


class _ParsedEvent(NamedTuple):
    event: Event
    reports: list[RuleReport]


_Parsed = _ParsedEvent | LeaseRecord | ReturnRecord


class ParsedBatch(NamedTuple):
    """A batch whose records have been checked, and why the others were refused."""

    batch: Batch
    records: list[_Parsed]
    refusals: list[str]


def parse_batch(minion: str, batch: Batch, clock_lag: float = 0) -> ParsedBatch:
    """Do all that needs no store, so that the transaction is shorter."""
    records: list[_Parsed] = []

    def parse(body: bytes) -> None:
        check_size("the record", len(body), MAX_RETURN_BYTES + _ENVELOPE_BYTES)
        record = _decode(body)
        if isinstance(record, EventRecord):
            event = _correct_time(record.as_event(minion), clock_lag)
            records.append(_ParsedEvent(event, record.reports))
        elif isinstance(record, ReturnRecord):
            result = msgspec.structs.replace(record.result, value=normalise(record.result.value))
            records.append(ReturnRecord(record.jid, result, record.own))
        else:
            records.append(record)

    return ParsedBatch(batch, records, apply_to_each(parse, batch.records))


def store_records(tx: Transaction, minion: str, parsed: ParsedBatch) -> Iterable[str]:
    """Store a batch, and return the ids of the jobs whose returns it has."""
    results: dict[str, Result] = {}
    start_tag = f"sentinel/minion/{minion}/start"

    def store_record(record: _Parsed) -> None:
        if isinstance(record, _ParsedEvent):
            event, reports = record
            store_if_report(tx, event)
            if event.tag == start_tag:
                feed_store.note_restart(tx, minion)
            if reports:
                minion_reports.store_reports(tx, event.id, reports)
            eventlog.append(tx, event)
        elif isinstance(record, LeaseRecord):
            lease_records.record_change(tx, minion, record)
        else:
            results.setdefault(record.jid, record.result)
            if record.own:
                minion_started.log_return(tx, minion, record.jid, record.result, record.own)

    refusals = parsed.refusals + apply_to_each(store_record, parsed.records)
    finish_batch(tx, minion, parsed.batch, refusals)
    if results:
        outbox.record_returns_later(tx, minion, results)
    return results
