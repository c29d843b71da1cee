"""Results as reports show them. A failure counts as waived only while its waiver is in force."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from sentinel.control.compliance import waivers
from sentinel.core.store.connection import Reader
from sentinel.model.units import format_time
from sentinel.model.values import Data

#: Worst first.
STATUSES = ("fail", "error", "waived", "corrected", "pass", "skipped")


def _effective_status(status: str, is_waived: bool) -> str:
    return ("waived" if is_waived else "fail") if status in ("fail", "waived") else status


def counts(statuses: Iterable[str]) -> dict[str, int]:
    found = Counter(statuses)
    return {status: found[status] for status in STATUSES}


def results(db: Reader, minion: str) -> list[Data]:
    waived = waivers.of_minion(db, minion)
    sql = "SELECT control, status, finding, since, checked FROM compliance_results WHERE minion = ?"
    found = [
        msgspec.json.decode(finding)
        | {
            "status": _effective_status(status, control in waived),
            "waiver": waived.get(control),
            "since": format_time(since),
            "checked": format_time(checked),
        }
        for control, status, finding, since, checked in db.query(sql, minion)
    ]
    return sorted(found, key=lambda each: (STATUSES.index(each["status"]), each["control"]))


def history(db: Reader, minion: str, since: float) -> list[Data]:
    """The changes in a minion's results, the newest first."""
    sql = "SELECT time, control, status, detail FROM compliance_history WHERE minion = ?"
    rows = db.query(f"{sql} AND time >= ? ORDER BY seq DESC", minion, since)
    return [
        {"time": format_time(at), "control": control, "status": status, "detail": detail}
        for at, control, status, detail in rows
    ]


def statuses(db: Reader) -> Iterator[tuple[str, str, str, float]]:
    """Yield the minion, control, status and time of every result in the fleet."""
    sql = "SELECT minion, control FROM waived_minions JOIN waivers ON id = waiver WHERE expires > ?"
    waived = {(minion, control) for minion, control in db.query(sql, time.time())}
    sql = "SELECT minion, control, status, checked FROM compliance_results"
    for minion, control, status, checked in db.query(sql):
        yield minion, control, _effective_status(status, (minion, control) in waived), checked


def description(db: Reader, minion: str, control: str) -> Data:
    sql = "SELECT finding FROM compliance_results WHERE minion = ? AND control = ?"
    found: Data = next((msgspec.json.decode(row[0]) for row in db.query(sql, minion, control)), {})
    return {"title": found.get("title", ""), "covers": found.get("covers", [])}
