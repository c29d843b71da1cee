"""What the store holds about each beacon: its position, its counts and its health."""

import logging
from typing import Any

import msgspec

from sentinel.core.spool import Spool
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.values import Data, normalise, to_json

log = logging.getLogger(__name__)


def position(db: Reader, name: str) -> Any:
    stored = scalar(db, "SELECT position FROM beacons WHERE name = ?", name, default="null")
    return msgspec.json.decode(stored)


def advance(
    tx: Transaction, name: str, position: Any, source: str, read: int, matched: int
) -> None:
    tx.upsert("beacons", {"name": name}, position=to_json(position), source=source)
    counts = "lines_read = lines_read + ?, lines_matched = lines_matched + ?"
    tx.execute(f"UPDATE beacons SET {counts} WHERE name = ?", read, matched, name)


def announce_state(store: Store, spool: Spool, name: str, reason: str | None) -> None:
    """Record a change in a beacon's health, with an event."""
    if normalise(reason) == scalar(store, "SELECT problem FROM beacons WHERE name = ?", name):
        return
    if reason:
        log.warning("beacon %s: %s", name, reason)
    with spool.urgent() as tx:
        tx.upsert("beacons", {"name": name}, problem=normalise(reason))
        tag = f"beacon/{name}/{'failed' if reason else 'recovered'}"
        spool.notice(tx, tag, {"beacon": name, "reason": normalise(reason)})


def set_refusals(store: Store, spool: Spool, reasons: dict[str, str]) -> None:
    """Replace the list of beacons whose current settings are refused, each with the reason."""
    if reasons != dict(store.query("SELECT name, refusal FROM beacons WHERE refusal IS NOT NULL")):
        with spool.urgent() as tx:
            tx.execute("UPDATE beacons SET refusal = NULL")
            for name, reason in reasons.items():
                tx.upsert("beacons", {"name": name}, refusal=reason)


def forget(tx: Transaction, name: str) -> None:
    tx.execute("DELETE FROM beacons WHERE name = ?", name)


def report(db: Reader) -> Data:
    columns = ("source", "lines_read", "lines_matched", "problem")
    sql = "SELECT name, source, lines_read, lines_matched, COALESCE(problem, refusal) FROM beacons"
    return {
        name: {"healthy": values[-1] is None, **dict(zip(columns, values, strict=True))}
        for name, *values in db.query(f"{sql} ORDER BY name")
    }


def discovered_services(db: Reader) -> dict[str, str]:
    """Each service that runs, with the reason why it is not watched; empty if it is."""
    sql = "SELECT json_extract(position, '$.source.services') FROM beacons WHERE name = 'discovery'"
    return msgspec.json.decode(scalar(db, sql) or "{}", type=dict[str, str])
