"""Key files, fingerprints, signatures and proofs, and the signed history of a master's keys."""

import hashlib
import hmac
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from sentinel.core.atomic_write import replace_file, write_once
from sentinel.core.files import locked
from sentinel.model.errors import Invalid, Place, Refused

KEY_BYTES = 32
IDENTITY, TRANSPORT, DELEGATED = "identity.key", "transport.key", "deputy.key"
HISTORY, JOURNAL, CA_FILE = "pedigree.json", "change.json", "ca.pem"
_RESTORE = "restore it from a backup"
_ENDORSEMENT = b"sentinel transport key 1\0"
Block = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]


def fingerprint(public: bytes) -> str:
    return hashlib.sha256(public).digest().hex(":")


def ensure_key(path: Path, key: bytes) -> bytes:
    """The key in a file, which is first created with `key` if it is missing."""
    write_once(path, key_text(key))
    return read_key(path)


def key_text(key: bytes) -> bytes:
    return key.hex().encode() + b"\n"


def read_key(path: Path) -> bytes:
    try:
        key = bytes.fromhex(path.read_bytes().decode("utf-8-sig"))
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise Invalid("is not a key", hint=_RESTORE, at=Place(str(path)))
    return key


class CurveKey:
    """A key pair for CURVE connections."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._private = X25519PrivateKey.from_private_bytes(secret)
        self.public = self._private.public_key().public_bytes_raw()
        # An enrolment takes two proofs with one peer.
        self._shared_with = lru_cache(maxsize=1)(self._exchange)

    @classmethod
    def load_or_create(cls, path: Path) -> "CurveKey":
        return cls(ensure_key(path, os.urandom(KEY_BYTES)))

    def proof(self, peer: bytes, *statement: bytes) -> bytes:
        """A tag that only this key and `peer` can make."""
        message = b"\0".join((b"sentinel enrolment 1", *statement))
        return hmac.digest(self._shared_with(peer), message, "sha256")

    def _exchange(self, peer: bytes) -> bytes:
        try:
            return self._private.exchange(X25519PublicKey.from_public_bytes(peer))
        except ValueError:
            raise Refused("its key is one for which anyone can make a proof") from None


class Signer:
    """A key pair for Ed25519 signatures."""

    def __init__(self, seed: bytes) -> None:
        self.seed = seed
        private = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = private.public_key().public_bytes_raw()
        #: A statement must begin with its purpose, so that none can pass for another.
        self.sign = private.sign

    def endorse(self, transport: bytes) -> bytes:
        return self.sign(_ENDORSEMENT + transport)


class Token(Signer):
    """An enrolment token is the seed of a signing key, so it need never be sent or stored."""

    def __init__(self, secret: str) -> None:
        super().__init__(hashlib.sha256(b"sentinel token 1\0" + secret.strip().encode()).digest())


def master_named_by(token: str | None) -> str | None:
    """The fingerprint at the end of an enrolment token. Tokens of version 0.1.0 have none."""
    match = re.fullmatch(r"enrol_[0-9a-f]{48}_([0-9a-f]{64})", (token or "").strip())
    return bytes.fromhex(match[1]).hex(":") if match else None


def is_signed(identity: bytes, statement: bytes, signature: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(identity).verify(signature, statement)
    except (InvalidSignature, ValueError):
        return False
    return True


class KeyRotation(msgspec.Struct, frozen=True):
    """A change of identity. Both keys sign, or anyone could claim to be the previous one."""

    old: Block
    by_old: bytes
    by_new: bytes


def rotation_statement(old: bytes, new: bytes) -> bytes:
    return b"sentinel handover 1\0" + old + new


def previous_identities(identity: bytes, handovers: Sequence[KeyRotation]) -> list[bytes]:
    """The identities that lead to this one without a break. `handovers` ends with the latest."""
    previous: list[bytes] = []
    for each in reversed(handovers):
        statement = rotation_statement(each.old, identity)
        if not (
            is_signed(each.old, statement, each.by_old)
            and is_signed(identity, statement, each.by_new)
        ):
            break
        identity = each.old
        previous.append(identity)
    return previous


class DelegatedKey(msgspec.Struct, frozen=True):
    """A key that signs the audit trail for an identity that is offline."""

    identity: Block
    key: Block
    signature: bytes


def delegation_statement(key: bytes) -> bytes:
    return b"sentinel deputy 1\0" + key


class KeyHistory(msgspec.Struct, frozen=True):
    """The current identity, its rotations (`handovers`) and its delegated keys (`deputies`)."""

    identity: Block
    handovers: tuple[KeyRotation, ...] = ()
    deputies: tuple[DelegatedKey, ...] = ()
    #: The identity's signature on the transport key, kept for when the identity is offline.
    endorsement: bytes = b""

    def identities(self) -> list[bytes]:
        return [self.identity, *previous_identities(self.identity, self.handovers)]

    def signers_now(self) -> set[bytes]:
        return self._with_delegated_keys([self.identity])

    def signers_ever(self) -> set[bytes]:
        return self._with_delegated_keys(self.identities())

    def _with_delegated_keys(self, identities: list[bytes]) -> set[bytes]:
        return set(identities) | {
            each.key
            for each in self.deputies
            if each.identity in identities
            and is_signed(each.identity, delegation_statement(each.key), each.signature)
        }


class MasterKeys:
    """The identity that minions pin, and the transport key that it vouches for."""

    def __init__(self, folder: Path) -> None:
        with locked(folder):
            finish_change(folder)
            stored_history = _read_history(folder / HISTORY)
            #: The identity's private key; None while it is kept offline.
            self.private = None
            if not stored_history or (folder / IDENTITY).exists():
                self.private = Signer(ensure_key(folder / IDENTITY, os.urandom(KEY_BYTES)))
                self.history = stored_history or KeyHistory(self.private.public)
                self.transport = CurveKey.load_or_create(folder / TRANSPORT)
                self.endorsement = self.private.endorse(self.transport.public)
                signer = self.private
            elif stored_history.deputies:
                self.history, self.endorsement = stored_history, stored_history.endorsement
                self.transport = CurveKey(read_key(folder / TRANSPORT))
                signer = Signer(read_key(folder / DELEGATED))
            else:
                raise Invalid("is missing", hint=_RESTORE, at=Place(str(folder / IDENTITY)))
        self.identity = self.history.identity
        #: The key that signs the audit trail.
        self.signer, self.sign = signer.public, signer.sign
        if self.signer not in self.history.signers_now() or not is_endorsed(
            self.identity, self.transport.public, self.endorsement
        ):
            raise Invalid("these keys do not belong together", hint=_RESTORE, at=Place(str(folder)))


def master_fingerprint(folder: Path) -> str:
    """What minions pin as `master_finger`. It makes the keys if there are none yet."""
    return fingerprint(MasterKeys(folder).identity)


def sealing_key(folder: Path, keys: MasterKeys) -> bytes:
    """The key for what is encrypted in the store. Masters that share keys derive the same one.

    It has a file of its own, so that it outlasts a rotation of the other keys.
    """
    derived = hashlib.sha256(b"sentinel sealing key 1\0" + keys.transport.secret).digest()
    return ensure_key(folder / "sealing.key", derived)


def _read_history(path: Path) -> KeyHistory | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=KeyHistory) if path.exists() else None
    except msgspec.DecodeError:
        raise Invalid("is damaged", hint=_RESTORE, at=Place(str(path))) from None


def finish_change(folder: Path) -> None:
    """Apply a change that is in the journal, perhaps after a crash. None means remove the file."""
    if (journal := folder / JOURNAL).exists():
        files = msgspec.json.decode(journal.read_bytes(), type=dict[str, bytes | None])
        for name, content in files.items():
            if content is None:
                (folder / name).unlink(missing_ok=True)
            else:
                replace_file(folder / name, content)
        journal.unlink()


def is_endorsed(identity: bytes, transport: bytes, endorsement: bytes) -> bool:
    return is_signed(identity, _ENDORSEMENT + transport, endorsement)
