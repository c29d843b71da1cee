"""Encryption, in the age format (age-encryption.org/v1).

The library takes a passphrase only for what fits in memory. So a passphrase locks a fresh age key,
which heads the file in ASCII armour, and the archive is encrypted to that key as a stream.
"""

from typing import Any, BinaryIO

import pyrage

from sentinel.model.errors import Invalid, SentinelError, brief

_BEGIN = b"-----BEGIN AGE ENCRYPTED FILE-----\n"
_END = b"-----END AGE ENCRYPTED FILE-----\n"
_MAGIC = b"age-encryption.org/v1\n"
_MAX_HEAD = 4096


class _ErrorKeepingWriter:
    """Keeps a write's `OSError`. The library drops that of its last write, and wraps the others."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self._error = error
            raise

    def flush(self) -> None:
        pass

    def __enter__(self) -> "_ErrorKeepingWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._error:
            raise self._error
        self._file.flush()


def parse_recipient(text: str) -> Any:
    try:
        return pyrage.x25519.Recipient.from_str(text.strip())
    except pyrage.RecipientError:
        shown = "a secret key" if "SECRET" in text.upper() else brief(text)
        hint = "give the age1... that `age-keygen` prints"
        raise Invalid(f"{shown} is not an age recipient", hint=hint) from None


def parse_identities(text: str) -> list[Any]:
    lines = (line.strip() for line in text.splitlines())
    try:
        keys = [pyrage.x25519.Identity.from_str(k) for k in lines if k and not k.startswith("#")]
    except pyrage.IdentityError:
        keys = []
    if not keys:
        raise Invalid("is not a file of age keys", hint="give the file that `age-keygen` wrote")
    return keys


def write_passphrase_header(sealed: BinaryIO, passphrase: str) -> Any:
    """Writes the head of the file, and returns the recipient for the rest."""
    key = pyrage.x25519.Identity.generate()
    sealed.write(pyrage.passphrase.encrypt(f"{key}\n".encode(), passphrase, armored=True))
    return key.to_public()


def encrypt(plain: BinaryIO, sealed: BinaryIO, recipients: list[Any]) -> None:
    with _ErrorKeepingWriter(sealed) as writer:
        pyrage.encrypt_io(plain, writer, recipients)


def read_head(sealed: BinaryIO) -> bytes:
    """Read the passphrase-locked key, or b"" if there is none. Stop where the archive starts."""
    start = sealed.read(_MAX_HEAD)
    head = start[: start.find(_END) + len(_END)] if start.startswith(_BEGIN) else b""
    if not start[len(head) :].startswith(_MAGIC):
        raise SentinelError("is not a backup, or its start is damaged")
    sealed.seek(len(head))
    return head


def open_passphrase_header(head: bytes, passphrase: str) -> list[Any]:
    try:
        return parse_identities(pyrage.passphrase.decrypt(head, passphrase).decode("latin-1"))
    except pyrage.DecryptError as error:
        raise SentinelError(f"the passphrase is wrong, or the file is altered ({error})") from None


def decrypt(sealed: BinaryIO, plain: BinaryIO, identities: list[Any]) -> None:
    """What has been written can be trusted only once this returns."""
    with _ErrorKeepingWriter(plain) as writer:
        try:
            pyrage.decrypt_io(sealed, writer, identities)
        except (pyrage.DecryptError, OSError) as error:
            raise SentinelError(f"is cut short, altered, or for another key ({error})") from None
