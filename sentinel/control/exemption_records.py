"""The master's copy of its minions' timed exemptions. The minion's own is the authoritative one."""

import time
from typing import Annotated

import msgspec

from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid
from sentinel.model.events import Event
from sentinel.model.exemptions import EXEMPTED, REPORTED_AT_ONCE, TimedExemption
from sentinel.model.names import derive_id
from sentinel.model.units import LONGEST_DURATION, format_time
from sentinel.model.values import Data, printable

#: A subject is looked up by its start, which fits in an index.
_NAME_LENGTH = 200


class _Report(msgspec.Struct):
    exemptions: Annotated[list[TimedExemption], msgspec.Meta(max_length=REPORTED_AT_ONCE)]
    #: Whether it begins a report of all that the minion has.
    replaces: bool = False


def report_tag(minion: str) -> str:
    return f"sentinel/minion/{minion}/{EXEMPTED}"


def store_report(tx: Transaction, event: Event) -> None:
    try:
        report = msgspec.convert(event.data, _Report)
    except msgspec.ValidationError as error:
        raise Invalid(f"a report of exemptions: {error}") from None
    if report.replaces:
        tx.execute("DELETE FROM exemptions WHERE minion = ?", event.origin)
    for each in report.exemptions:
        kind, subject = printable(each.kind), printable(each.subject)
        until = min(event.time, event.received) + min(each.seconds, LONGEST_DURATION)
        columns = {"kind": kind, "subject": subject, "name": subject[:_NAME_LENGTH], "until": until}
        id = derive_id(event.origin, kind, subject)
        tx.upsert("exemptions", {"id": id}, minion=event.origin, **columns)


def page(db: Reader, minion: str | None, subjects: set[str], after: str, limit: int) -> list[Data]:
    """Those in force, in order of id: all, or only on a minion or of some subjects."""
    where, params = "until > ? AND id > ?", [time.time(), after]
    if minion:
        where, params = f"{where} AND minion = ?", [*params, minion]
    if subjects:
        where += f" AND name IN ({','.join('?' * len(subjects))})"
        params += [each[:_NAME_LENGTH] for each in subjects]
    sql = f"SELECT id, minion, kind, subject, until FROM exemptions WHERE {where} ORDER BY id"
    return [
        {"id": id, "minion": host, "kind": kind, "subject": subject, "until": format_time(until)}
        for id, host, kind, subject, until in db.query(f"{sql} LIMIT ?", *params, limit)
    ]


def prune(store: Store) -> None:
    delete_in_batches(store, "exemptions", "id", "until < ?", time.time())
