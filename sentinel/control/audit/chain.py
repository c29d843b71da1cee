"""The stored hash chain. An entry is written in the same transaction as the change it records."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Transaction
from sentinel.model.names import MASTER
from sentinel.model.values import Data

#: The previous hash of the first entry.
GENESIS = "0" * 64
PAGE = 500
_MAX_ENTRY_BYTES = 16 << 10
_MAX_FIELD_BYTES = 2 << 10

_encode = msgspec.json.Encoder().encode


class Entry(msgspec.Struct, kw_only=True):
    #: Assigned when the entry is written.
    seq: int = 0
    time: str
    kind: str
    user: str | None = None
    rule: str | None = None
    version: str | None = None
    origin: str = MASTER
    #: The id of the event that this entry records, and of the event that caused it.
    event: str | None = None
    cause: str | None = None
    data: Data


class Link(NamedTuple):
    """One stored row: an entry's number, its JSON, and the hash of the chain up to it."""

    seq: int
    body: str
    hash: str

    def entry(self) -> Entry | None:
        """The decoded entry, or None if it has been made unreadable."""
        try:
            return msgspec.json.decode(self.body, type=Entry)
        except msgspec.DecodeError:
            return None


def hash_of(previous: str, body: bytes) -> str:
    return hashlib.sha256(previous.encode() + body).hexdigest()


def append(tx: Transaction, entry: Entry) -> None:
    tx.defer(_write, entry)


def _write(tx: Transaction, entries: list[Entry]) -> None:
    newest = last(tx)
    seq, digest = (newest.seq, newest.hash) if newest else (0, GENESIS)
    rows = []
    for entry in entries:
        entry.seq = seq = seq + 1
        if len(body := _encode(entry)) > _MAX_ENTRY_BYTES:
            entry.data = {name: _shortened(value) for name, value in entry.data.items()}
            body = _encode(entry)
        digest = hash_of(digest, body)
        rows.append((seq, body.decode(), digest))
    tx.insert_many("audit", "seq, body, hash", rows)


def _shortened(value: object) -> object:
    if len(encoded := _encode(value)) <= _MAX_FIELD_BYTES:
        return value
    return {
        "begins": encoded[:_MAX_FIELD_BYTES].decode(errors="ignore"),
        "bytes": len(encoded),
        "sha256": hashlib.sha256(encoded).hexdigest(),
    }


def last(db: Reader) -> Link | None:
    rows = db.query("SELECT seq, body, hash FROM audit ORDER BY seq DESC LIMIT 1")
    return Link(*rows[0]) if rows else None


def after(db: Reader, seq: int, limit: int = PAGE) -> list[Link]:
    sql = "SELECT seq, body, hash FROM audit WHERE seq > ? ORDER BY seq LIMIT ?"
    return [Link(*row) for row in db.query(sql, seq, limit)]


def newest_first(db: Reader, before: int = 1 << 62) -> Iterator[Link]:
    sql = "SELECT seq, body, hash FROM audit WHERE seq < ? ORDER BY seq DESC LIMIT ?"
    while rows := db.query(sql, before, PAGE):
        yield from (Link(*row) for row in rows)
        before = rows[-1][0]
