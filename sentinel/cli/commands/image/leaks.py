"""Searches a finished root for what no image should carry."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from sentinel.core.secrets.masking import known_secrets
from sentinel.model.values import to_bytes

_CHUNK_BYTES = 4 << 20
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\s+(?:[\w-]+: .*\s+)*[\w+/]{20}"
    rb"|AGE-SECRET-KEY-1[A-Z\d]{58}"
)
#: Libraries and manuals there carry sample keys.
_PACKAGED = ("/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/lib64/", "/usr/libexec/", "/usr/share/")


def _pieces(path: str, overlap: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        tail = b""
        while chunk := file.read(_CHUNK_BYTES):
            yield tail + chunk
            tail = chunk[-overlap:]


def leaks(root: Path, kept: Sequence[str]) -> Iterator[str]:
    """Files with a private key, or with a secret that this process read from a back end."""
    secrets = [to_bytes(spelling) for spelling in known_secrets().spellings()]
    overlap = max([1024, *map(len, secrets)])
    for folder, _, names in os.walk(root):
        for path in (os.path.join(folder, name) for name in sorted(names)):
            inside = path.removeprefix(str(root))
            wants_keys = not inside.startswith(_PACKAGED)
            if not (secrets or wants_keys) or any(fnmatchcase(inside, glob) for glob in kept):
                continue
            for piece in _pieces(path, overlap) if stat.S_ISREG(os.lstat(path).st_mode) else ():
                if any(secret in piece for secret in secrets):
                    yield f"{inside} holds a secret"
                    break
                if wants_keys and _PRIVATE_KEY.search(piece):
                    yield f"{inside} holds a private key"
                    break
