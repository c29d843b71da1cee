"""Turns a minion's records into events, returns and leases. Nothing in them is taken on trust."""

import logging

import msgspec

from sentinel.bus.wire import MALFORMED, Batch, Hello
from sentinel.control import lease_records, problems
from sentinel.control.compliance import reports as compliance
from sentinel.control.eventlog import log as eventlog
from sentinel.control.jobs import fleet, minion_started, outbox
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Transaction
from sentinel.master.reactor import minion_reports
from sentinel.model.compliance import report_tag
from sentinel.model.errors import Invalid, Refused, explain
from sentinel.model.events import Event, master_event
from sentinel.model.jobs import Result
from sentinel.model.names import derive_id
from sentinel.model.records import EventRecord, Lane, LeaseRecord, Record, SpoolPosition
from sentinel.model.values import MAX_RETURN_BYTES, Data, check_size, normalise, printable

log = logging.getLogger(__name__)

_decode = msgspec.msgpack.Decoder(Record).decode
#: Room for what a record holds besides a return.
_ENVELOPE_BYTES = 4096
_TOLERATED_LAG = 300


class Slice(Batch):
    """The first records of a batch. If the rest never follow, all are sent again."""

    left: int = 0


def marks(db: Reader, minion: str) -> dict[Lane, SpoolPosition]:
    rows = db.query("SELECT lane, epoch, seq FROM marks WHERE minion = ?", minion)
    return {lane: SpoolPosition(epoch, seq) for lane, epoch, seq in rows}


def _grains(hello: Hello) -> Data | None:
    try:
        grains: Data = normalise(msgspec.msgpack.decode(hello.grains, type=Data))
    except (Invalid, *MALFORMED):
        return None
    return grains


def has_new_grains(db: Reader, minion: str, hello: Hello) -> bool:
    return _grains(hello) not in (None, fleet.stored_grains(db, minion))


def take_grains(tx: Transaction, minion: str, hello: Hello) -> None:
    if (grains := _grains(hello)) is not None:
        fleet.keep_grains(tx, minion, grains)


def _on_this_clock(event: Event, lag: float) -> Event:
    """A minion's clock that is far behind must not make its new events look like a backlog."""
    # An event that would then lie in the future is from before that clock was set back.
    if lag > _TOLERATED_LAG and event.time + lag <= event.received + 1:
        return msgspec.structs.replace(event, time=min(event.time + lag, event.received))
    return event


def take(tx: Transaction, minion: str, batch: Batch, clock_lag: float = 0) -> None:
    """Records that are refused are set aside with the reason, and the rest go on."""
    results: dict[str, Result] = {}
    reasons = []
    compliance_tag, problems_tag = report_tag(minion), problems.report_tag(minion)
    for body in batch.records:
        try:
            check_size("the record", len(body), MAX_RETURN_BYTES + _ENVELOPE_BYTES)
            record = _decode(body)
            if isinstance(record, EventRecord):
                event = _on_this_clock(record.as_event(minion), clock_lag)
                if event.tag == compliance_tag:
                    compliance.take(tx, event)
                elif event.tag == problems_tag:
                    problems.take(tx, event)
                if record.reports:
                    minion_reports.keep(tx, event.id, record.reports)
                eventlog.append(tx, event)
            elif isinstance(record, LeaseRecord):
                lease_records.note(tx, minion, record)
            else:
                result = msgspec.structs.replace(
                    record.result, value=normalise(record.result.value)
                )
                results.setdefault(record.jid, result)
                if record.own:
                    minion_started.keep_return(tx, minion, record.jid, result, record.own)
        except (Invalid, Refused, *MALFORMED) as error:
            reasons.append(normalise(explain(error)[:500]))
    if results:
        outbox.settle_later(tx, minion, results)
    conclude(tx, minion, batch, reasons)


def conclude(tx: Transaction, minion: str, batch: Batch, reasons: list[str]) -> None:
    """Tell why any records were refused, and note how far the lane has got."""
    left = batch.left if isinstance(batch, Slice) else 0
    if reasons:
        log.warning("%d record(s) from %s refused: %s", len(reasons), minion, printable(reasons[0]))
        tag, data = (
            "sentinel/master/refused",
            {"id": minion, "records": len(reasons), "reasons": reasons[:10]},
        )
        key = derive_id(tag, minion, batch.lane, str(batch.last), str(left))
        eventlog.append(tx, master_event(tag, data, id=key))
    if not left:
        tx.defer(_keep_marks, (minion, batch.lane, batch.last.epoch, batch.last.seq))


def _keep_marks(tx: Transaction, rows: list[tuple[str, Lane, str, int]]) -> None:
    tx.insert_many(
        "marks",
        "minion, lane, epoch, seq",
        list({row[:2]: row for row in rows}.values()),
        "ON CONFLICT (minion, lane) DO UPDATE SET epoch = excluded.epoch, seq = excluded.seq",
    )
