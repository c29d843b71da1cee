"""What the store holds about each beacon: its position, its counts and its health."""

from typing import Any

import msgspec

from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Transaction
from sentinel.model.values import Data, normalise, to_json


def _ensure(tx: Transaction, name: str) -> None:
    tx.execute("INSERT OR IGNORE INTO beacons (name) VALUES (?)", name)


def position(db: Reader, name: str) -> Any:
    stored = scalar(db, "SELECT position FROM beacons WHERE name = ?", name, default="null")
    return msgspec.json.decode(stored)


def advance(
    tx: Transaction, name: str, position: Any, source: str, read: int, matched: int
) -> None:
    _ensure(tx, name)
    tx.execute(
        "UPDATE beacons SET position = ?, source = ?, lines_read = lines_read + ?, "
        "lines_matched = lines_matched + ? WHERE name = ?",
        to_json(position),
        source,
        read,
        matched,
        name,
    )


def problem(db: Reader, name: str) -> str | None:
    found: str | None = scalar(db, "SELECT problem FROM beacons WHERE name = ?", name)
    return found


def set_problem(tx: Transaction, name: str, reason: str | None) -> None:
    _ensure(tx, name)
    tx.execute("UPDATE beacons SET problem = ? WHERE name = ?", normalise(reason), name)


def refusals(db: Reader) -> dict[str, str]:
    return dict(db.query("SELECT name, refusal FROM beacons WHERE refusal IS NOT NULL"))


def set_refusals(tx: Transaction, reasons: dict[str, str]) -> None:
    """Replace the list of beacons whose current settings are refused, each with the reason."""
    tx.execute("UPDATE beacons SET refusal = NULL")
    for name, reason in reasons.items():
        _ensure(tx, name)
        tx.execute("UPDATE beacons SET refusal = ? WHERE name = ?", reason, name)


def forget(tx: Transaction, name: str) -> None:
    tx.execute("DELETE FROM beacons WHERE name = ?", name)


def report(db: Reader) -> Data:
    columns = ("source", "lines_read", "lines_matched", "problem")
    return {
        name: {"healthy": values[-1] is None, **dict(zip(columns, values, strict=True))}
        for name, *values in db.query(
            "SELECT name, source, lines_read, lines_matched, COALESCE(problem, refusal) "
            "FROM beacons ORDER BY name"
        )
    }
