"""Stores what a minion reports about itself, in the tables of each kind of report."""

from collections.abc import Callable

from sentinel.control import drill_results, exemption_records, problems
from sentinel.control.compliance import reports as compliance
from sentinel.control.eventlog import log
from sentinel.core.store.database import Transaction
from sentinel.model.compliance import report_tag
from sentinel.model.drills import drill_report_tag
from sentinel.model.events import Event


def store_if_report(tx: Transaction, event: Event) -> list[str]:
    """Return the ids of the events that the report adds. It writes nothing if it raises.

    Call it before the event joins the log. A report that is in the log already is skipped, since it
    would replace a later one.
    """
    if not event.tag.startswith("sentinel/minion/"):
        return []
    stores: dict[str, Callable[[Transaction, Event], list[str] | None]] = {
        report_tag(event.origin): compliance.store_report,
        drill_report_tag(event.origin): drill_results.store_report,
        exemption_records.report_tag(event.origin): exemption_records.store_report,
        problems.report_tag(event.origin): problems.store_report,
    }
    if (store := stores.get(event.tag)) and log.is_new(tx, event.id):
        return store(tx, event) or []
    return []
