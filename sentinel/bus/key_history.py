"""The signed history of a master's keys. All of it is public."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

Block = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]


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
    found: list[bytes] = []
    for each in reversed(handovers):
        statement = rotation_statement(each.old, identity)
        if not (
            is_signed(each.old, statement, each.by_old)
            and is_signed(identity, statement, each.by_new)
        ):
            break
        found.append(identity := each.old)
    return found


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
