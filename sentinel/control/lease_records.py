"""The master's copy of its minions' leases. The minion's own record is the authoritative one."""

import time
from collections.abc import Container

import msgspec

from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Refused
from sentinel.model.events import Event
from sentinel.model.leases import Lease
from sentinel.model.names import derive_id
from sentinel.model.records import LeaseRecord
from sentinel.model.values import to_json

_MAX_RESTORE_BYTES = 5 << 20
_decode = msgspec.json.Decoder(Lease).decode


def record_change(tx: Transaction, minion: str, record: LeaseRecord) -> str:
    """Store a lease's change, and return the id of the event that reports it."""
    lease = record.lease
    if tx.query("SELECT 1 FROM leases WHERE id = ? AND minion != ?", lease.id, minion):
        raise Refused(f"lease {lease.id} is another minion's")
    tx.execute(
        "INSERT INTO leases VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
        "revision = excluded.revision, expires = excluded.expires, ended = excluded.ended, "
        "body = excluded.body WHERE excluded.revision > leases.revision OR excluded.ended = 1",
        lease.id,
        minion,
        lease.revision,
        lease.expires,
        int(record.change == "ended"),
        to_json(lease),
        lease.jid,
    )
    tag = f"sentinel/lease/{lease.id}/{record.change}"
    # A lease starts and ends once, even if a restored minion reports it again.
    detail = str(lease.expires) if record.change == "extended" else ""
    id = event_id(minion, lease.id, record.change, detail)
    data = {**lease.view(minion), "id": minion, "lease": lease.id}
    cause = lease.cause
    log.append(tx, Event(id, tag, record.time, minion, data, time.time(), cause.event, cause.depth))
    return id


def event_id(minion: str, lease: str, change: str, detail: str = "") -> str:
    return derive_id(minion, f"sentinel/lease/{lease}/{change}", detail)


def event_ids(db: Reader, *, lease: str = "", jid: str = "") -> list[str]:
    """The ids of the events for the start and the end of a lease, or of a job's leases."""
    rows = db.query("SELECT id, minion FROM leases WHERE id = ? OR jid = ?", lease, jid)
    return [event_id(minion, id, change) for id, minion in rows for change in ("started", "ended")]


def in_force(db: Reader, connected: Container[str]) -> list[tuple[str, Lease]]:
    """Each lease in force, with its minion. An offline minion's leases are taken to end on time."""
    rows = db.query("SELECT minion, body, expires FROM leases WHERE ended = 0 ORDER BY expires")
    now = time.time()
    return [
        (minion, _decode(body))
        for minion, body, expires in rows
        if expires > now or minion in connected
    ]


def leases_to_restore(db: Reader, minion: str) -> list[Lease]:
    """List a restored minion's leases, those in force first, as many as fit in one message."""
    sql = "SELECT body FROM leases WHERE minion = ? ORDER BY ended, expires DESC LIMIT 20000"
    leases, size = [], 0
    for (body,) in db.query(sql, minion):
        if (size := size + len(body.encode())) > _MAX_RESTORE_BYTES:
            break
        leases.append(_decode(body))
    return leases


def prune(store: Store, oldest: float) -> None:
    store.delete_where("leases", "expires < ?", oldest)
