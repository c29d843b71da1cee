"""Keeps revoked keys, tokens and invitations revoked when the store is restored from a backup.

Each revocation is a row in the store. Every master also appends the rows to a file outside its
state folder. A row that the file has and the store lacks was made after the backup, and is applied
again.
"""

import contextlib
import logging
import os
import threading
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from sentinel.control.audit import entries
from sentinel.core.atomic_write import replace_file
from sentinel.core.config.settings import Paths
from sentinel.core.files import private_dir
from sentinel.core.store.connection import Reader, StoreError
from sentinel.core.store.database import Store, Transaction
from sentinel.model.names import new_id

log = logging.getLogger(__name__)

TOPIC = "revocations"
#: Notified with the name of each minion whose accepted key may have changed.
KEYS_TOPIC = "keys"

#: `start` is a store's first row, which tells its file from another installation's.
#: `gap` marks a restore that did not know the revocations since its backup.
#: A key is `reinstated` when it is accepted again after a revocation.
Kind = Literal[
    "start", "deleted", "rejected", "gap", "rotated", "reinstated", "token", "invitation"
]

_STATEMENTS: dict[Kind, str] = {
    "deleted": "DELETE FROM keys WHERE public = ?",
    "rejected": "UPDATE keys SET state = 'rejected' WHERE public = ?",
    "token": "DELETE FROM tokens WHERE id = ?",
    "invitation": "DELETE FROM invitations WHERE digest = ?",
}


class Revocation(NamedTuple):
    id: str
    kind: Kind
    #: A public key in hex, a token's id, or an invitation's digest.
    subject: str
    #: For a rotated key, the new one.
    replacement: str


def file_of(paths: Paths) -> Path:
    return paths.beside_state("revocations") / "revocations.jsonl"


def _incomplete_path(file: Path) -> Path:
    """The file's name after a write has failed, so that no restore takes it for complete."""
    return file.with_suffix(".incomplete")


def _insert(tx: Transaction, revocation: Revocation) -> None:
    position = "(SELECT COALESCE(MAX(position), 0) + 1 FROM revocations)"
    tx.execute(f"INSERT INTO revocations VALUES ({position}, ?, ?, ?, ?)", *revocation)
    tx.notify(TOPIC)


def record(tx: Transaction, kind: Kind, subject: str, replacement: str = "") -> None:
    _insert(tx, Revocation(new_id(), kind, subject, replacement))


def record_acceptance(tx: Transaction, public: str) -> None:
    if tx.query("SELECT 1 FROM revocations WHERE subject = ? LIMIT 1", public):
        record(tx, "reinstated", public)


def _stored_revocations(db: Reader, after: int = 0) -> dict[int, Revocation]:
    sql = "SELECT position, id, kind, subject, replacement FROM revocations WHERE position > ?"
    return {row[0]: Revocation(*row[1:]) for row in db.query(f"{sql} ORDER BY position", after)}


def read(file: Path) -> tuple[list[Revocation], bool]:
    """The revocations that can be read, and whether the file was complete."""
    found, is_complete = [], file.exists()
    source = file if is_complete else _incomplete_path(file)
    for line in source.read_bytes().splitlines(keepends=True) if source.exists() else ():
        try:
            found.append(msgspec.json.decode(line, type=Revocation))
            is_complete &= line.endswith(b"\n")
        except (msgspec.DecodeError, UnicodeError):
            is_complete = False
    return found, is_complete


def is_complete_for(db: Reader, from_file: list[Revocation]) -> bool:
    """Whether the list has all of this store's rows, and all that followed them."""
    stored = {each.id for each in _stored_revocations(db).values()}
    has_gap = any(each.kind == "gap" and each.id not in stored for each in from_file)
    return bool(stored) and stored <= {each.id for each in from_file} and not has_gap


def _apply(tx: Transaction, revocation: Revocation) -> int:
    """Apply a revocation, and return how many keys, tokens or invitations it changed."""
    _, kind, subject, replacement = revocation
    owners = tx.query("SELECT minion FROM keys WHERE public = ? AND state = 'accepted'", subject)
    for (minion,) in owners:
        tx.notify(KEYS_TOPIC, minion)
    if kind == "rotated" and owners:
        tx.execute("DELETE FROM keys WHERE public = ?", replacement)
        return tx.execute("UPDATE keys SET public = ? WHERE public = ?", replacement, subject)
    return tx.execute(_STATEMENTS[kind], subject) if kind in _STATEMENTS else 0


def apply_missing(tx: Transaction, from_file: list[Revocation]) -> int:
    """Apply the revocations that the store lacks, and return how many changed something."""
    stored, changed = {each.id for each in _stored_revocations(tx).values()}, 0
    missing = list({each.id: each for each in from_file if each.id not in stored}.values())
    reinstated = {each.subject: n for n, each in enumerate(missing) if each.kind == "reinstated"}
    for n, each in enumerate(missing):
        _insert(tx, each)
        if each.kind == "rotated" or reinstated.get(each.subject, -1) < n:
            changed += _apply(tx, each)
    if changed:
        entries.record(tx, "revocations.reapplied", {"count": changed}, user="master")
    return changed


def revoke_all(tx: Transaction) -> None:
    """Revoke every credential, for a restored store whose later revocations are not known."""
    tx.execute("UPDATE keys SET state = 'unaccepted' WHERE state = 'accepted'")
    tx.execute("DELETE FROM tokens")
    tx.execute("DELETE FROM invitations")


class _FileWriter:
    """Appends the store's new rows to the file."""

    def __init__(self, store: Store, file: Path, written: int | None) -> None:
        self._store, self._file = store, file
        #: The last position that is in the file; None if the file must be written anew.
        self._written = written
        self._lock = threading.Lock()

    def update(self, _: object = None) -> None:
        with self._lock:
            try:
                self._write()
            except (OSError, StoreError) as error:
                log.error("revocations cannot be copied to %s: %s", self._file, error)
                self._written = None
                with contextlib.suppress(OSError):
                    self._file.rename(_incomplete_path(self._file))

    def _write(self) -> None:
        if not self._file.exists():
            self._written = None
        rows = _stored_revocations(self._store, self._written or 0)
        lines = b"".join(msgspec.json.encode(each) + b"\n" for each in rows.values())
        if self._written is None:
            private_dir(self._file.parent)
            replace_file(self._file, lines)
            _incomplete_path(self._file).unlink(missing_ok=True)
        elif lines:
            with self._file.open("ab") as file:
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
        self._written = max(rows, default=self._written)


def keep_file_in_sync(store: Store, paths: Paths) -> None:
    """Bring the store and the file up to date with each other, and keep the file so.

    Call it before any key or token is read from the store.
    """
    file = file_of(paths)
    from_file, is_complete = read(file)
    stored = _stored_revocations(store)
    if not stored or not set(from_file) <= set(stored.values()):
        with store.transaction() as tx:
            if not _stored_revocations(tx):
                record(tx, "start", "")
            if changed := apply_missing(tx, from_file):
                log.warning("the store lacked %d later revocation(s), now applied again", changed)
        stored = _stored_revocations(store)
    is_current = is_complete and from_file == list(stored.values())
    writer = _FileWriter(store, file, max(stored) if is_current else None)
    store.listen(TOPIC, writer.update)
    writer.update()
