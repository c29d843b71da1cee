"""Stores a minion's compliance report, and logs drift. The event's origin names the minion."""

from collections.abc import Sequence

import msgspec

from sentinel.control.compliance import waivers
from sentinel.control.eventlog import log
from sentinel.control.pruning import delete_in_batches
from sentinel.core.secrets.masking import known_secrets
from sentinel.core.store.connection import scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.compliance import MAX_CONTROLS, ComplianceReport, ControlResult
from sentinel.model.errors import Invalid
from sentinel.model.events import Cause, Event
from sentinel.model.names import derive_id
from sentinel.model.values import printable, to_json

#: How many changes are kept for one minion.
MAX_HISTORY = 2000
_TAG_PREFIX = "sentinel/master/compliance/"


def _parse_report(event: Event) -> ComplianceReport:
    try:
        report = msgspec.convert(event.data, ComplianceReport)
    except msgspec.ValidationError as error:
        raise Invalid(f"a compliance report: {error}") from None
    if len({each.control for each in report.results}) < len(report.results):
        raise Invalid("a compliance report names a control twice")
    report.baseline = printable(report.baseline)
    for each in report.results:
        each.title, each.detail = map(printable, known_secrets().mask([each.title, each.detail]))
        each.covers = list(map(printable, each.covers))
    return report


def store_report(tx: Transaction, event: Event) -> list[str]:
    """Store a report, and return the ids of the events that this adds."""
    report, minion = _parse_report(event), event.origin
    now, waived = max(0, min(event.time, event.received)), waivers.of_minion(tx, minion)
    sql = "SELECT control, status, since FROM compliance_results WHERE minion = ?"
    before = {control: (status, since) for control, status, since in tx.query(sql, minion)}
    rows, changes, drifted = [], [], []
    for each in report.results:
        status = "waived" if each.status == "fail" and each.control in waived else each.status
        old, since = before.get(each.control, (None, now))
        if status == "corrected" or status != ("pass" if old == "corrected" else old):
            since = now
            changes.append((each.control, status, each.detail))
            if status in ("fail", "corrected") and old != "fail":
                drifted.append(each)
        rows.append((minion, each.control, report.baseline, status, to_json(each), since, now))
    _delete_replaced_results(tx, minion, report)
    tx.execute_many("INSERT INTO compliance_results VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    _store_changes(tx, minion, now, changes)
    corrected = [each for each in report.results if each.status == "corrected"]
    notices = {"drift": drifted, "corrected": corrected}
    return [_announce(tx, event, what, found) for what, found in notices.items() if found]


def _delete_replaced_results(tx: Transaction, minion: str, report: ComplianceReport) -> None:
    """Delete what the report replaces, and the oldest of the rest if there are too many."""
    sql = "SELECT control, baseline FROM compliance_results WHERE minion = ? ORDER BY checked DESC"
    stored, reported = tx.query(sql, minion), {each.control for each in report.results}
    others = [
        control
        for control, baseline in stored
        if control not in reported and not (report.complete and baseline == report.baseline)
    ]
    kept = set(others[: MAX_CONTROLS - len(reported)])
    gone = [(minion, control) for control, _ in stored if control not in kept]
    tx.execute_many("DELETE FROM compliance_results WHERE minion = ? AND control = ?", gone)


def _store_changes(
    tx: Transaction, minion: str, now: float, changes: Sequence[tuple[str, str, str]]
) -> None:
    last = scalar(tx, "SELECT MAX(seq) FROM compliance_history WHERE minion = ?", minion) or 0
    rows = [(minion, seq, now, *each) for seq, each in enumerate(changes, last + 1)]
    tx.execute_many("INSERT INTO compliance_history VALUES (?, ?, ?, ?, ?, ?)", rows)
    sql = "DELETE FROM compliance_history WHERE minion = ? AND seq <= ?"
    tx.execute(sql, minion, last + len(rows) - MAX_HISTORY)


def _announce(tx: Transaction, event: Event, what: str, findings: list[ControlResult]) -> str:
    tag, cause = _TAG_PREFIX + what, Cause(event.id, None, event.depth)
    details = {each.control: each.detail for each in findings}
    data = {"id": event.origin, "controls": list(details), "details": details}
    id = derive_id(tag, event.id)
    log.emit(tx, tag, data, cause, id=id, origin=event.origin)
    return id


def notice_ids(report: str) -> list[str]:
    """The ids of the events that a report may have caused."""
    return [derive_id(_TAG_PREFIX + what, report) for what in ("drift", "corrected")]


def prune(store: Store, before: float) -> None:
    delete_in_batches(store, "compliance_history", "minion, seq", "time < ?", before)
    delete_in_batches(store, "compliance_results", "minion, control", "checked < ?", before)
