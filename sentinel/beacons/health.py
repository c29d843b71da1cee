"""What the store holds about each beacon: its position, its counts and its health."""

from typing import Any

import msgspec

from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Transaction
from sentinel.model.values import Data, normalise, to_json


def _set(tx: Transaction, name: str, assignments: str, *values: object) -> None:
    tx.execute("INSERT OR IGNORE INTO beacons (name) VALUES (?)", name)
    tx.execute(f"UPDATE beacons SET {assignments} WHERE name = ?", *values, name)


def position(db: Reader, name: str) -> Any:
    stored = scalar(db, "SELECT position FROM beacons WHERE name = ?", name, default="null")
    return msgspec.json.decode(stored)


def advance(
    tx: Transaction, name: str, position: Any, source: str, read: int, matched: int
) -> None:
    counts = "lines_read = lines_read + ?, lines_matched = lines_matched + ?"
    _set(tx, name, f"position = ?, source = ?, {counts}", to_json(position), source, read, matched)


def problem(db: Reader, name: str) -> str | None:
    found: str | None = scalar(db, "SELECT problem FROM beacons WHERE name = ?", name)
    return found


def set_problem(tx: Transaction, name: str, reason: str | None) -> None:
    _set(tx, name, "problem = ?", normalise(reason))


def refusals(db: Reader) -> dict[str, str]:
    return dict(db.query("SELECT name, refusal FROM beacons WHERE refusal IS NOT NULL"))


def set_refusals(tx: Transaction, reasons: dict[str, str]) -> None:
    """Replace the list of beacons whose current settings are refused, each with the reason."""
    tx.execute("UPDATE beacons SET refusal = NULL")
    for name, reason in reasons.items():
        _set(tx, name, "refusal = ?", reason)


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
