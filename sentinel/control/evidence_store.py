"""Evidence archives on the master. They are in the store, so they are shared and backed up."""

import hashlib
import time
from collections.abc import Iterator

import msgspec

from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid, NoAnswer, Refused, brief
from sentinel.model.evidence import PIECE_BYTES, EvidenceMetadata, evidence_id
from sentinel.model.names import derive_id
from sentinel.model.units import format_time
from sentinel.model.values import Data, to_json

#: An archive counts as at least this, so that a quota bounds their number too.
_MIN_CHARGE = 64 << 10
#: An upload that makes no progress for this long is deleted, which frees its quota.
_ABANDONED_SECONDS = 86400
_decode = msgspec.json.Decoder(EvidenceMetadata).decode


def _view(
    key: str, minion: str, meta: EvidenceMetadata, received: int, stored: float | None
) -> Data:
    return {
        "id": key,
        "minion": minion,
        "sha256": meta.sha256,
        "size": meta.size,
        "received": received,
        "collected": format_time(meta.collected),
        "stored": None if stored is None else format_time(stored),
        "jid": meta.jid,
        "rule": meta.cause.rule,
        "cause": meta.cause.event,
    }


def _select(db: Reader, where: str, *params: object) -> list[Data]:
    columns = "id, minion, label, received, stored"
    rows = db.query(f"SELECT {columns} FROM evidence WHERE {where} ORDER BY changed, id", *params)
    return [_view(key, minion, _decode(meta), *rest) for key, minion, meta, *rest in rows]


def listing(db: Reader, minion: str | None) -> list[Data]:
    return _select(db, "minion = ?", minion) if minion else _select(db, "1 = 1")


def find(db: Reader, key: str) -> Data:
    if not (found := _select(db, "id = ?", key)):
        hint = "`sentinel evidence list` shows what has arrived"
        raise NoAnswer(f"there is no evidence {brief(key)}", hint=hint)
    return found[0]


def pieces(db: Reader, key: str, size: int) -> Iterator[bytes]:
    sql = "SELECT content FROM evidence_pieces WHERE id = ? AND position = ?"
    for position in range(0, size, PIECE_BYTES):
        yield bytes(scalar(db, sql, key, position, default=b""))


def _remove(tx: Transaction, key: str) -> None:
    tx.execute("DELETE FROM evidence_pieces WHERE id = ?", key)
    tx.execute("DELETE FROM evidence WHERE id = ?", key)


def _announce(tx: Transaction, what: str, minion: str, meta: EvidenceMetadata, data: Data) -> None:
    tag = f"sentinel/evidence/{data['id']}/{what}"
    data = {**data, "id": minion, "evidence": data["id"]}
    log.emit(tx, tag, data, meta.cause, id=derive_id(tag), origin=minion)


def _start_upload(
    tx: Transaction, key: str, minion: str, meta: EvidenceMetadata, quota: int
) -> None:
    """Start an upload within the quota. Evicting old archives would let an intruder erase them."""
    if tx.query("SELECT 1 FROM evidence WHERE id = ?", key):
        return
    used = int(scalar(tx, "SELECT SUM(charge) FROM evidence WHERE minion = ?", minion, default=0))
    if used + (charge := max(meta.size, _MIN_CHARGE)) > quota:
        raise Refused(
            f"{minion} has used {used:,} of its {quota:,} bytes, and this takes {charge:,}",
            hint="raise evidence_quota on the master, or lower keep_evidence",
        )
    row = (key, minion, to_json(meta), charge, time.time())
    tx.execute("INSERT INTO evidence VALUES (?, ?, ?, ?, 0, ?, NULL)", *row)


def _append(tx: Transaction, key: str, offset: int, content: bytes) -> None:
    """Drop a piece that is out of order. The answer tells the minion where to continue."""
    if tx.execute(
        "UPDATE evidence SET received = ?, changed = ? WHERE id = ? AND received = ?",
        offset + len(content),
        time.time(),
        key,
        offset,
    ):
        tx.execute("INSERT INTO evidence_pieces VALUES (?, ?, ?)", key, offset, content)


def _verify_upload(store: Store, key: str, minion: str, meta: EvidenceMetadata) -> None:
    digest = hashlib.sha256()
    for piece in pieces(store, key, meta.size):
        digest.update(piece)
    with store.transaction() as tx:
        if digest.hexdigest() == meta.sha256:
            sql = "UPDATE evidence SET stored = ? WHERE id = ? AND stored IS NULL"
            if tx.execute(sql, time.time(), key):
                _announce(tx, "stored", minion, meta, find(tx, key))
            return
        _remove(tx, key)
    raise Invalid("what arrived does not have the SHA-256 that was announced")


def receive(
    store: Store, minion: str, meta: EvidenceMetadata, offset: int, content: bytes, quota: int
) -> int:
    """Store one piece of an upload, and return how many of its bytes have arrived."""
    if not _select(store, "id = ?", key := evidence_id(minion, meta.sha256)):
        with store.transaction() as tx:
            _start_upload(tx, key, minion, meta, quota)
    if (archive := find(store, key))["size"] != meta.size:
        raise Invalid("this archive was announced with another size")
    if content:
        if len(content) != min(PIECE_BYTES, meta.size - offset):
            raise Invalid("this piece has the wrong length")
        with store.transaction() as tx:
            _append(tx, key, offset, content)
            archive = find(tx, key)
    if archive["received"] == meta.size and not archive["stored"]:
        _verify_upload(store, key, minion, meta)
    return int(archive["received"])


def prune(store: Store, keep: float) -> None:
    now = time.time()
    sql = "SELECT id FROM evidence WHERE stored < ? OR (stored IS NULL AND changed < ?)"
    for (key,) in store.query(sql, now - keep, now - _ABANDONED_SECONDS):
        with store.transaction() as tx:
            _remove(tx, key)
