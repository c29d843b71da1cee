"""Compares what a report says of some hosts with the stored findings, and writes the difference."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from sentinel.control.eventlog import log
from sentinel.control.findings import finding_store
from sentinel.control.findings.finding_store import StoredFinding
from sentinel.control.findings.values import DEPTHS, SEVERITIES, Depth, Finding, Scanned
from sentinel.core.store.database import Transaction
from sentinel.model.names import derive_id

_UPSERT = (
    f"INSERT INTO findings ({finding_store.COLUMNS}) "
    f"VALUES ({','.join('?' * len(StoredFinding._fields))}) "
    "ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in StoredFinding._fields[1:])
)
_MAX_CANDIDATES = 20


def _record_scan(tx: Transaction, source: str, label: str, scanned: Scanned) -> Depth | None:
    """Record a scan. Return the depth that it counts as, or None if a later scan replaced it."""
    if scanned.time is None:
        return scanned.depth
    # A scanner's wrong clock must not make every later report an old one.
    when, name = min(scanned.time, time.time()), scanned.host.name
    rows = tx.query(
        "SELECT name, depth FROM finding_scans WHERE source = ? AND host = ? AND scanned > ?",
        *(source, label, when),
    )
    # One address may be several machines, in networks of their own.
    later = {depth for other, depth in rows if other == name or "" in (other, name)}
    if later & set(DEPTHS[: DEPTHS.index(scanned.depth) + 1]) - {"partial"}:
        return None
    tx.execute(
        "INSERT INTO finding_scans VALUES (?, ?, ?, ?, ?) ON CONFLICT (source, host, name, depth) "
        "DO UPDATE SET scanned = excluded.scanned WHERE finding_scans.scanned < excluded.scanned",
        *(source, label, name, scanned.depth, when),
    )
    return "partial" if later else scanned.depth


class Merge:
    """One step of an import, within one transaction."""

    def __init__(
        self, tx: Transaction, source: str, deadlines: Mapping[str, float], *, partial: bool
    ) -> None:
        self._tx, self._source, self._deadlines, self._partial = tx, source, deadlines, partial
        self._now = time.time()
        self.counts = Counter[str]()

    def _new_row(self, scanned: Scanned, candidates: list[str], finding: Finding) -> StoredFinding:
        host, what = scanned.host, (finding.check, finding.port, finding.package)
        minion = candidates[0] if len(candidates) == 1 else None
        time_to_fix = self._deadlines.get(finding.severity)
        return StoredFinding(
            derive_id(self._source, host.address, host.name, host.artifact, *what)[:16],
            self._source,
            host.label,
            host.address,
            host.name,
            minion,
            "" if minion else " ".join(candidates[:_MAX_CANDIDATES]),
            *what,
            SEVERITIES.index(finding.severity),
            finding.title,
            " ".join(finding.cves),
            found=self._now,
            deadline=time_to_fix and self._now + time_to_fix,
            notice=self._now if time_to_fix and minion else None,
            seen_remotely=int(scanned.depth == "remote"),
        )

    def _updated_row(self, old: StoredFinding, new: StoredFinding) -> StoredFinding:
        new = new._replace(
            seen_remotely=max(old.seen_remotely, new.seen_remotely),
            revision=old.revision + (old.rank != new.rank),
        )
        # An acceptance ends if the finding's severity has become worse.
        if old.accepted_until and new.rank >= old.rank:
            new = new._replace(
                accepted_until=old.accepted_until, accepted_by=old.accepted_by, reason=old.reason
            )
        if old.fixed:
            return new
        if (old.rank, old.minion) == (new.rank, new.minion):
            return new._replace(found=old.found, deadline=old.deadline, notice=old.notice)
        if new.rank < old.rank and old.deadline and new.deadline and old.deadline > self._now:
            new = new._replace(deadline=min(old.deadline, new.deadline))
        return new._replace(found=old.found)

    def _emit(self, what: str, finding: StoredFinding) -> None:
        self.counts[what] += 1
        log.emit(self._tx, f"sentinel/vuln/{what}", finding.view())

    def merge_hosts(self, label: str, hosts: Sequence[tuple[Scanned, list[str]]]) -> None:
        """Merge all of the report's hosts with one label. Each comes with its candidate minions."""
        if not (current_scans := list(self._record_scans(label, hosts))):
            return
        rows = finding_store.select(self._tx, "source = ? AND host = ?", self._source, label)
        stored = {row.id: row for row in rows}
        new_rows = (self._new_row(s, ids, f) for s, ids, _ in current_scans for f in s.findings)
        written = []
        for key, reported in {each.id: each for each in new_rows}.items():
            old = stored.pop(key, None)
            new = self._updated_row(old, reported) if old else reported
            self.counts["findings"] += 1
            if new == old:
                continue
            written.append(new)
            if not old or old.fixed:
                self._emit("new", new)
            elif new._replace(seen_remotely=old.seen_remotely) != old:
                self.counts["changed"] += 1
        for old in (each for each in stored.values() if not each.fixed):
            # One address may be several machines, in networks of their own.
            depths = [
                depth
                for scanned, minions, depth in current_scans
                if not old.name or scanned.host.name in (old.name, "") or minions == [old.minion]
            ]
            depth = max(depths, key=DEPTHS.index, default=None)
            if depth == "full" or (depth == "remote" and old.seen_remotely):
                written.append(old._replace(fixed=self._now, notice=None))
                self._emit("fixed", written[-1])
            elif depth and not self._partial:
                self.counts["unchecked"] += 1
        if written:
            self._tx.execute_many(_UPSERT, written)

    def _record_scans(
        self, label: str, hosts: Sequence[tuple[Scanned, list[str]]]
    ) -> Iterator[tuple[Scanned, list[str], Depth]]:
        """Record the scans, and yield those that no later scan has replaced, with their depth."""
        for scanned, minions in hosts:
            as_asked = replace(scanned, depth="partial") if self._partial else scanned
            if depth := _record_scan(self._tx, self._source, label, as_asked):
                yield scanned, minions, depth
            else:
                self.counts["outdated_hosts"] += 1
