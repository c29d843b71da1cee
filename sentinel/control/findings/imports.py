"""Imports a report: its pages are staged, it is sealed, and then it is merged a page at a time.

Sealing is the commit. Nothing shows before it, and after it any master finishes the work. One
transaction for a whole report would delay every event and containment while it lasted.
"""

import time
from collections import defaultdict
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from sentinel.control.eventlog import log
from sentinel.control.findings.host_matching import HostDirectory
from sentinel.control.findings.merge import Merge
from sentinel.control.findings.values import DEPTHS, Host, Page, Scanned
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid
from sentinel.model.values import Data, to_json

_MAX_LISTED = 1000
_KEEP_SECONDS = 3600
_COUNTS = ("hosts", "findings", "new", "changed", "fixed", "unchecked", "outdated_hosts")


class Progress(msgspec.Struct):
    """The stored state of an import that is being merged."""

    user: str
    source: str
    partial: bool
    #: The minions that the whole report is about, if the user said so.
    minions: list[str] | None
    counts: dict[str, int] = {}
    unmatched: list[Data] = []
    ambiguous: list[Data] = []

    def totals(self) -> Data:
        keys = (*_COUNTS, "unmatched_hosts", "ambiguous_hosts")
        return {"source": self.source, **{key: self.counts.get(key, 0) for key in keys}}

    def count(self, what: str, number: int = 1) -> None:
        self.counts[what] = self.counts.get(what, 0) + number

    def record_if_unmatched(self, host: Host, candidates: list[str]) -> None:
        if len(candidates) != 1:
            self.count("ambiguous_hosts" if candidates else "unmatched_hosts")
            if len(listed := self.ambiguous if candidates else self.unmatched) < _MAX_LISTED:
                names = {"host": host.label or None, "name": host.name or None}
                listed.append({**names, "candidates": candidates[:20]})


def stage(tx: Transaction, key: str, number: int, page: Page) -> None:
    if scalar(tx, "SELECT 1 FROM finding_imports WHERE id = ?", key):
        raise Invalid("this import is already sealed")
    sql = "INSERT INTO finding_pages VALUES (?,?,?,?) ON CONFLICT (import_id, number) DO NOTHING"
    tx.execute(sql, key, number, time.time(), msgspec.json.encode(page).decode())


def seal(tx: Transaction, key: str, pages: int, progress: Progress) -> None:
    if scalar(tx, "SELECT 1 FROM finding_imports WHERE id = ?", key):
        return
    arrived = scalar(tx, "SELECT COUNT(*) FROM finding_pages WHERE import_id = ?", key)
    if arrived != pages:
        message = f"{arrived} of the report's {pages} parts arrived, so nothing was imported"
        raise Invalid(message, hint="import it again")
    sql = "INSERT INTO finding_imports VALUES (?, ?, NULL, ?)"
    tx.execute(sql, key, time.time(), to_json(progress))


def is_busy(db: Reader) -> bool:
    return bool(db.query("SELECT 1 FROM finding_imports WHERE ended IS NULL LIMIT 1"))


def outcome(db: Reader, key: str) -> Data | None:
    sql = "SELECT progress FROM finding_imports WHERE id = ? AND ended IS NOT NULL"
    if not (text := scalar(db, sql, key)):
        return None
    progress = msgspec.json.decode(text, type=Progress)
    return {**progress.totals(), "unmatched": progress.unmatched, "ambiguous": progress.ambiguous}


def _pop_pages(tx: Transaction, key: str) -> list[Scanned]:
    hosts: dict[Host, Scanned] = {}
    sql = "SELECT number, content FROM finding_pages WHERE import_id = ? ORDER BY number LIMIT 1"
    while rows := tx.query(sql, key):
        tx.execute("DELETE FROM finding_pages WHERE import_id = ? AND number = ?", key, rows[0][0])
        page = msgspec.json.decode(rows[0][1], type=Page)
        for each in page.hosts:
            hosts.setdefault(each.host, replace(each, findings=[])).findings += each.findings
        if hosts and not page.continues:
            break
    return list(hosts.values())


def _merge_for_minion(tx: Transaction, key: str, progress: Progress, merge: Merge) -> bool:
    """Merge the whole report for the next minion. The pages are deleted after the last one."""
    if not progress.minions:
        tx.execute("DELETE FROM finding_pages WHERE import_id = ?", key)
        return False
    rows = tx.query("SELECT content FROM finding_pages WHERE import_id = ? ORDER BY number", key)
    pages = (msgspec.json.decode(content, type=Page) for (content,) in rows)
    parts = [each for page in pages for each in page.hosts]
    minion = progress.minions.pop()
    scanned = Scanned(
        Host(name=minion),
        [finding for each in parts for finding in each.findings],
        max((each.time for each in parts if each.time), default=None),
        max((each.depth for each in parts), key=DEPTHS.index, default="full"),
    )
    merge.merge_hosts(minion, [(scanned, [minion])])
    progress.count("hosts")
    return True


def _merge_page(
    tx: Transaction, key: str, progress: Progress, merge: Merge, directory: HostDirectory
) -> bool:
    by_label = defaultdict(list)
    for scanned in _pop_pages(tx, key):
        candidates = directory.candidates(scanned.host)
        by_label[scanned.host.label].append((scanned, candidates))
        if scanned.findings:
            progress.record_if_unmatched(scanned.host, candidates)
    for label, hosts in by_label.items():
        merge.merge_hosts(label, hosts)
        progress.count("hosts", bool(label))
    return bool(by_label)


def advance(store: Store, directory: HostDirectory, deadlines: Mapping[str, float]) -> None:
    """Do one step of the oldest unfinished import."""
    oldest = "SELECT id, progress FROM finding_imports WHERE ended IS NULL ORDER BY sealed LIMIT 1"
    with store.transaction() as tx:
        for key, text in tx.query(oldest):
            progress = msgspec.json.decode(text, type=Progress)
            merge = Merge(tx, progress.source, deadlines, partial=progress.partial)
            if progress.minions is None:
                has_more = _merge_page(tx, key, progress, merge, directory)
            else:
                has_more = _merge_for_minion(tx, key, progress, merge)
            for what, number in merge.counts.items():
                progress.count(what, number)
            sql = "UPDATE finding_imports SET progress = ?, ended = ? WHERE id = ?"
            tx.execute(sql, to_json(progress), None if has_more else time.time(), key)
            if not has_more and progress.counts.keys() & {"new", "changed", "fixed"}:
                data = {"user": progress.user, **progress.totals()}
                log.emit(tx, "sentinel/vuln/imported", data)


def prune(store: Store) -> None:
    """Delete finished imports, and the pages of those that were never sealed."""
    before = time.time() - _KEEP_SECONDS
    delete_in_batches(store, "finding_imports", "id", "ended < ?", before)
    unsealed = "import_id NOT IN (SELECT id FROM finding_imports)"
    delete_in_batches(
        store, "finding_pages", "import_id, number", f"arrived < ? AND {unsealed}", before
    )
