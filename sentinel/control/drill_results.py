"""Stores the last result of each drill on each minion, and sums them up by ATT&CK technique."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated

import msgspec

from sentinel.control import fleet_totals
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.drills import MAX_RESULTS, DrillResult
from sentinel.model.errors import Invalid
from sentinel.model.events import Event
from sentinel.model.names import derive_id
from sentinel.model.units import format_time
from sentinel.model.values import Data, printable, to_json

#: A result that is older proves nothing about today's host.
KEPT = 90 * 86400
_MAX_NAMED = 20


class _Report(msgspec.Struct):
    results: Annotated[list[DrillResult], msgspec.Meta(max_length=MAX_RESULTS)]
    #: The detections that the minion's settings have switched off, whose results no longer hold.
    disabled: Annotated[list[str], msgspec.Meta(max_length=MAX_RESULTS)] = []


def store_report(tx: Transaction, event: Event) -> None:
    try:
        report = msgspec.convert(event.data, _Report)
    except msgspec.ValidationError as error:
        raise Invalid(f"a drill report: {error}") from None
    gone = [(event.origin, printable(name)) for name in report.disabled]
    tx.execute_many("DELETE FROM drill_results WHERE minion = ? AND name = ?", gone)
    store_results(tx, event.origin, report.results, max(0, min(event.time, event.received)))


def store_results(tx: Transaction, minion: str, results: Sequence[DrillResult], at: float) -> None:
    rows = {
        each.name: (minion, each.name, printable(" ".join(each.attack)), int(each.passed), at)
        for each in results
    }
    sql = "SELECT name FROM drill_results WHERE minion = ? ORDER BY checked DESC"
    others = [name for (name,) in tx.query(sql, minion) if name not in rows]
    replaced = [(minion, name) for name in (*rows, *others[MAX_RESULTS - len(rows) :])]
    tx.execute_many("DELETE FROM drill_results WHERE minion = ? AND name = ?", replaced)
    tx.execute_many("INSERT INTO drill_results VALUES (?, ?, ?, ?, ?)", list(rows.values()))
    _store_techniques(tx, minion)


def _store_techniques(tx: Transaction, minion: str) -> None:
    """A technique is proved on a minion if one of its drills passed there, and none failed."""
    results: defaultdict[str, list[tuple[str, int, float]]] = defaultdict(list)
    sql = "SELECT attack, name, passed, checked FROM drill_results WHERE minion = ? ORDER BY name"
    for attack, name, passed, checked in tx.query(sql, minion):
        for technique in set(attack.upper().split()):
            results[technique].append((name, passed, checked))
    groups: defaultdict[tuple[int, float], dict[str, list[str]]] = defaultdict(dict)
    for technique, own in sorted(results.items()):
        outcome = min(passed for _, passed, _ in own)
        latest = max(checked for _, passed, checked in own if passed == outcome)
        groups[outcome, latest][technique] = [name for name, _, _ in own[:_MAX_NAMED]]
    bodies = {key: to_json(drills) for key, drills in groups.items()}
    rows = [(minion, *key, derive_id(body), body) for key, body in bodies.items()]
    tx.execute("DELETE FROM technique_results WHERE minion = ?", minion)
    tx.insert_many("technique_results", "minion, passed, checked, digest, body", rows)


class _Proof(msgspec.Struct):
    drills: set[str] = msgspec.field(default_factory=set)
    proved: int = 0
    oldest: float = math.inf
    failed_on: set[str] = msgspec.field(default_factory=set)


def by_technique(db: Reader, minions: Collection[str]) -> Iterator[Data]:
    proofs: defaultdict[str, _Proof] = defaultdict(_Proof)
    of_group = "FROM technique_results WHERE passed = ? AND digest = ?"
    by, totals = "passed, digest", "COUNT(*), MIN(checked)"
    for *group, count, oldest in fleet_totals.grouped(db, "technique_results", by, totals, minions):
        has_passed = group[0]
        failing = [] if has_passed else db.query(f"SELECT minion {of_group}", *group)
        failed_on = {name for (name,) in failing if name in minions}
        body = scalar(db, f"SELECT body {of_group} LIMIT 1", *group, default="{}")
        for technique, drills in msgspec.json.decode(body).items():
            (proof := proofs[technique]).drills.update(drills)
            proof.failed_on |= failed_on
            if has_passed:
                proof.proved, proof.oldest = proof.proved + count, min(proof.oldest, oldest)
    for technique, proof in sorted(proofs.items()):
        yield {
            "id": technique,
            "drills": sorted(proof.drills)[:_MAX_NAMED],
            "proved": proof.proved,
            "oldest_proof": format_time(proof.oldest) if proof.proved else None,
            "failed": len(proof.failed_on),
            "failed_on": heapq.nsmallest(_MAX_NAMED, proof.failed_on),
        }


def prune(store: Store, before: float) -> None:
    delete_in_batches(store, "drill_results", "minion, name", "checked < ?", before)
    delete_in_batches(store, "technique_results", "minion, passed, checked", "checked < ?", before)
