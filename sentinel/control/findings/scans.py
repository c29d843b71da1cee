"""When each host was last scanned, so that an older report cannot undo a newer one."""

import time

from sentinel.control.findings.values import DEPTHS, Depth, Scanned
from sentinel.core.store.database import Transaction


def admit(tx: Transaction, source: str, label: str, scanned: Scanned) -> Depth | None:
    """Record a scan, and return the depth that it still counts as. None if a later scan replaced
    it."""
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
