"""Password hashes from the system's own crypt library, which is what logins are checked with."""

import ctypes
import ctypes.util
import secrets

from sentinel.model.errors import SentinelError
from sentinel.model.values import to_bytes

#: More than `struct crypt_data` takes in glibc, libxcrypt or musl.
_SCRATCH_BYTES = 256 << 10


def _crypt(password: str, setting: str) -> str | None:
    crypt_r = ctypes.CDLL(ctypes.util.find_library("crypt")).crypt_r
    crypt_r.restype, scratch = ctypes.c_char_p, ctypes.create_string_buffer(_SCRATCH_BYTES)
    hashed: bytes | None = crypt_r(to_bytes(password), to_bytes(setting), scratch)
    return hashed.decode() if hashed and hashed.startswith(b"$") else None


def hash_password(password: str) -> str:
    """Hash a password with yescrypt where the system has it, and otherwise with SHA-512."""
    salt = secrets.token_hex(12)
    for setting in (f"$y$j9T${salt}", f"$6${salt}"):
        if hashed := _crypt(password, setting):
            return hashed
    raise SentinelError("this system's crypt library has neither yescrypt nor SHA-512")


def is_password(password: str, hashed: str) -> bool:
    return _crypt(password, hashed) == hashed
