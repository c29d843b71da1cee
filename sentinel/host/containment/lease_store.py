"""The minion's stored leases. Each has a deadline on the wall clock and one on the boot clock."""

import time
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Transaction
from sentinel.host.facts import boot_clock, boot_id
from sentinel.model.leases import Lease
from sentinel.model.values import to_json

TOPIC = "leases"

#: For how long an expired lease counts as an earlier offence of its subject.
OFFENCE_MEMORY = 7 * 86400

#: `starting` and `ending` are recorded before the host is changed, so a crash can't hide either.
State = Literal["starting", "active", "ending", "ended"]


class StoredLease(msgspec.Struct, frozen=True):
    """A lease, with what only the minion needs to know about it."""

    lease: Lease
    state: State
    #: The duration that was asked for. It identifies a repeat of the same request.
    asked: float
    boot: str
    boot_deadline: float
    #: Whether its `lease/expiring` event has been sent.
    warned: bool = False

    def remaining(self) -> float:
        """Seconds to the earlier deadline, so that setting the clock back cannot extend a lease."""
        lease = self.lease
        same_boot = self.boot == boot_id()
        cap = self.boot_deadline - boot_clock() if same_boot else lease.expires - lease.started
        return min(lease.expires - time.time(), cap)

    def in_force(self) -> bool:
        return self.state in ("starting", "active") and self.remaining() > 0

    def lasting(self, seconds: float) -> Self:
        lease = replace(self.lease, expires=time.time() + seconds)
        return replace(self, lease=lease, boot=boot_id(), boot_deadline=boot_clock() + seconds)

    def becoming(self, state: State, ended: str | None = None) -> Self:
        lease = replace(self.lease, ended=ended or self.lease.ended)
        return replace(self, state=state, lease=replace(lease, revision=lease.revision + 1))


_decode = msgspec.json.Decoder(StoredLease).decode


def _select(db: Reader, where: str, *params: object) -> list[StoredLease]:
    rows = db.query(f"SELECT body FROM leases WHERE {where}", *params)
    return [_decode(body) for (body,) in rows]


def unended(db: Reader, kind: str | None = None) -> list[StoredLease]:
    found = _select(db, "state != 'ended' AND kind = COALESCE(?, kind)", kind)
    return sorted(found, key=lambda held: held.lease.started)


def open_kinds(db: Reader) -> set[str]:
    return {kind for (kind,) in db.query("SELECT DISTINCT kind FROM leases WHERE state != 'ended'")}


def by_id(db: Reader, lease_id: str) -> StoredLease | None:
    return next(iter(_select(db, "id = ?", lease_id)), None)


def on_subject(db: Reader, kind: str, subject: str) -> list[StoredLease]:
    return _select(db, "subject = ? AND kind = ?", subject, kind)


def save(tx: Transaction, held: StoredLease) -> None:
    lease = held.lease
    row = (lease.id, lease.kind, lease.subject, held.state, time.time(), to_json(held))
    tx.execute("INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?, ?, ?)", *row)
    tx.notify(TOPIC, lease.kind)


def discard(tx: Transaction, held: StoredLease) -> None:
    tx.execute("DELETE FROM leases WHERE id = ?", held.lease.id)


def note_release(tx: Transaction, lease: Lease, exempt: float | None) -> None:
    now = time.time()
    until = max(now + (exempt or 0), last_release(tx, lease.kind, lease.subject)[1])
    row = (lease.kind, lease.subject, now, until)
    tx.execute("INSERT OR REPLACE INTO releases VALUES (?, ?, ?, ?)", *row)


def last_release(db: Reader, kind: str, subject: str) -> tuple[float, float]:
    """Return when the subject was last released, and until when it is exempt."""
    sql = "SELECT released, exempt_until FROM releases WHERE kind = ? AND subject = ?"
    ((released, until),) = db.query(sql, kind, subject) or [(0, 0)]
    return released, until


def exempted(db: Reader) -> list[tuple[str, str, float]]:
    """Return the kind, the subject and the end of each exemption that a release has made."""
    sql = "SELECT kind, subject, exempt_until FROM releases WHERE exempt_until > ? ORDER BY subject"
    return [(kind, subject, until) for kind, subject, until in db.query(sql, time.time())]


def has_stale(db: Reader) -> bool:
    sql = "SELECT 1 FROM leases WHERE state = 'ended' AND changed < ? LIMIT 1"
    return bool(scalar(db, sql, time.time() - OFFENCE_MEMORY))


def prune(tx: Transaction) -> None:
    oldest = time.time() - OFFENCE_MEMORY
    tx.execute("DELETE FROM leases WHERE state = 'ended' AND changed < ?", oldest)
    tx.execute("DELETE FROM releases WHERE exempt_until < ?", oldest)
