"""Checkpoints: the master's signature over the chain's hash at a certain entry."""

import time
from collections.abc import Container
from typing import Literal

import msgspec

from sentinel.bus.keys import MasterKeys, fingerprint, is_signed
from sentinel.control.audit.chain import Link
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Transaction
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.units import format_time
from sentinel.model.values import Data, to_json

CHECKPOINT_TAG = "sentinel/audit/checkpoint"
#: `start` ends what retention has removed, and `end` closes an export.
Purpose = Literal["checkpoint", "start", "end"]


class Checkpoint(msgspec.Struct, frozen=True):
    """A signed checkpoint. It holds only text and one integer, so that any SIEM keeps it intact."""

    purpose: Purpose
    seq: int
    hash: str
    #: The entry's time. For `start`, the latest of all that were removed.
    entered: str
    signed: str
    key: str
    signature: str = ""

    def statement(self) -> bytes:
        parts = (self.purpose, str(self.seq), self.hash, self.entered, self.signed)
        return "\n".join(("sentinel audit 1", *parts)).encode()

    def is_by(self, fingers: Container[str]) -> bool:
        try:
            key, signature = bytes.fromhex(self.key), bytes.fromhex(self.signature)
        except ValueError:
            return False
        return fingerprint(key) in fingers and is_signed(key, self.statement(), signature)

    def view(self) -> Data:
        return msgspec.structs.asdict(self)


def sign(keys: MasterKeys, purpose: Purpose, link: Link, entered: str | None = None) -> Checkpoint:
    entered = entered or (entry.time if (entry := link.entry()) else "")
    now, key = format_time(time.time()), keys.signer.hex()
    seal = Checkpoint(purpose, link.seq, link.hash, entered, now, key)
    return msgspec.structs.replace(seal, signature=keys.sign(seal.statement()).hex())


def parse(value: object) -> Checkpoint:
    try:
        return msgspec.convert(value, Checkpoint, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"this is not a seal of the audit trail: {error}") from None


def stored(db: Reader, purpose: Purpose) -> Checkpoint | None:
    body = scalar(db, "SELECT body FROM audit_seals WHERE purpose = ?", purpose)
    try:
        return msgspec.json.decode(body, type=Checkpoint) if body else None
    except msgspec.DecodeError:
        raise SentinelError(f"the audit trail's {purpose} seal has been edited") from None


def save(tx: Transaction, seal: Checkpoint) -> None:
    tx.upsert("audit_seals", {"purpose": seal.purpose}, body=to_json(seal))
