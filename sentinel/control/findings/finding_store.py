"""Queries on the stored findings."""

import re
import time
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from sentinel.control.findings.values import MAX_TEXT, SEVERITIES, Severity
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store
from sentinel.model.errors import Invalid, brief
from sentinel.model.units import format_time
from sentinel.model.values import Data

Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]
State = Literal["open", "overdue", "unmatched", "accepted", "unfixed", "fixed", "all"]
_OPEN = "fixed IS NULL AND accepted_until IS NULL"
_STATES = {
    "open": _OPEN,
    "overdue": f"{_OPEN} AND deadline <= ?",
    "unmatched": "fixed IS NULL AND minion IS NULL",
    "accepted": "fixed IS NULL AND accepted_until IS NOT NULL",
    "unfixed": "fixed IS NULL",
    "fixed": "fixed IS NOT NULL",
    "all": "1 = 1",
}


class StoredFinding(NamedTuple):
    """One row of the `findings` table."""

    id: str
    source: str
    host: str
    address: str
    name: str
    minion: str | None
    candidates: str
    test: str
    port: str
    package: str
    rank: int
    title: str
    cves: str
    found: float
    deadline: float | None = None
    notice: float | None = None
    fixed: float | None = None
    accepted_until: float | None = None
    accepted_by: str | None = None
    reason: str | None = None
    seen_remotely: int = 0
    revision: int = 0

    def view(self) -> Data:
        is_late = self.deadline is not None and self.deadline <= time.time()
        state = "accepted" if self.accepted_until else "overdue" if is_late else "open"
        texts = ("host", "address", "name", "minion", "port", "package", "accepted_by", "reason")
        times = ("found", "deadline", "fixed", "accepted_until")
        return {
            "id": self.id,
            "state": "fixed" if self.fixed else state,
            "severity": SEVERITIES[self.rank],
            "title": self.title,
            "cves": self.cves.split(),
            "source": self.source,
            "check": self.test,
            "revision": self.revision,
            "candidates": self.candidates.split(),
            **{key: getattr(self, key) or None for key in texts},
            **{key: (at := getattr(self, key)) and format_time(at) for key in times},
        }


COLUMNS = ", ".join(StoredFinding._fields)


class FindingFilter(msgspec.Struct, kw_only=True):
    """Selects the findings that match all of its fields."""

    id: Text | None = None
    cve: Text | None = None
    #: A minion's id, or an address or name as the scanner gave it.
    host: Text | None = None
    source: Text | None = None
    #: The lowest severity to include.
    severity: Severity = "info"

    def __post_init__(self) -> None:
        if self.cve is not None and not re.fullmatch(r"CVE-[0-9]{4}-[0-9]+", self.cve.upper()):
            raise ValueError(f"{brief(self.cve)} is not like CVE-2024-6387")
        if any("\0" in str(value) for value in msgspec.structs.astuple(self)):
            raise ValueError("text cannot hold a NUL")

    def where(self, state: State) -> tuple[str, list[Any]]:
        host = self.host or ""
        terms: list[tuple[object, str, list[Any]]] = [
            (True, _STATES[state], [time.time()] if state == "overdue" else []),
            (self.id, "id = ?", [self.id]),
            (self.cve, "' ' || cves || ' ' LIKE ?", [f"% {(self.cve or '').upper()} %"]),
            (host, "(minion = ? OR host = ? OR name = ?)", [host, host, host.lower()]),
            (self.source, "source = ?", [self.source]),
            (self.severity != "info", "rank <= ?", [SEVERITIES.index(self.severity)]),
        ]
        conditions = [sql for is_set, sql, _ in terms if is_set]
        params = [value for is_set, _, values in terms if is_set for value in values]
        return " AND ".join(conditions), params


def select(db: Reader, where: str, *params: object) -> list[StoredFinding]:
    rows = db.query(f"SELECT {COLUMNS} FROM findings WHERE {where}", *params)
    return [StoredFinding(*row) for row in rows]


def page(
    db: Reader, wanted: FindingFilter, state: State, after: str | None, limit: int
) -> list[StoredFinding]:
    """Return a page of findings, the worst first. `after` is the previous page's last id."""
    where, params = wanted.where(state)
    if after:
        if not (last := select(db, "id = ?", after)):
            raise Invalid(f"the cursor {brief(after)} is no longer good", hint="start again")
        where += " AND (rank, host, id) > (?, ?, ?)"
        params += [last[0].rank, last[0].host, after]
    return select(db, f"{where} ORDER BY rank, host, id LIMIT ?", *params, limit)


def summary(db: Reader) -> Data:
    sql = f"SELECT rank, COUNT(*) FROM findings WHERE {_OPEN} GROUP BY rank"
    ranks: dict[int, int] = dict(db.query(sql))
    counts: Data = {each: ranks.get(rank, 0) for rank, each in enumerate(SEVERITIES)}
    states: tuple[State, ...] = ("overdue", "unmatched", "accepted", "fixed")
    for state in states:
        where, params = FindingFilter().where(state)
        counts[state] = db.query(f"SELECT COUNT(*) FROM findings WHERE {where}", *params)[0][0]
    return counts


def pillar_of(db: Reader, minion: str) -> Data:
    """Return a minion's `vulns` pillar: only ids and numbers, as a scanner's text is untrusted."""
    sql = f"SELECT rank, cves, deadline FROM findings WHERE minion = ? AND {_OPEN}"
    if not (rows := db.query(sql, minion)):
        return {}
    ranks, now = [rank for rank, _, _ in rows], time.time()
    late = {rank for rank, _, deadline in rows if deadline and deadline <= now}
    vulns = {
        "severity": SEVERITIES[min(ranks)],
        "counts": {SEVERITIES[rank]: ranks.count(rank) for rank in sorted(set(ranks))},
        "cves": sorted({cve for _, cves, _ in rows for cve in cves.split()}),
        "overdue": [SEVERITIES[rank] for rank in sorted(late)],
    }
    return {"vulns": vulns}


def prune(store: Store, before: float) -> None:
    delete_in_batches(store, "findings", "id", "fixed < ?", before)
