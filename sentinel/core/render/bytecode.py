"""Caches compiled templates on disk. Compiling dominates a state run that changes nothing."""

import contextlib
import hashlib
import marshal
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import CodeType

import jinja2

from sentinel.core.files import private_dir

#: Part of each cache key. The folder's time changes with every upgrade, even within a version.
_COMPILER = (
    f"{os.stat(os.path.dirname(__file__)).st_mtime_ns} {jinja2.__version__} {sys.hexversion}"
)


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def cached_code(folder: Path, key: str, compile: Callable[[], CodeType]) -> CodeType:
    """Load the code from the cache, or compile and store it. A bad cache file is ignored."""
    name = hashlib.sha256(f"{_COMPILER} {key}".encode(errors="surrogatepass")).hexdigest()
    path = f"{folder}/{name}.code"
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        stored = file.read()
        if os.fstat(file.fileno()).st_uid == os.geteuid() and _checksum(stored[4:]) == stored[:4]:
            cached: CodeType = marshal.loads(stored[4:])
            return cached
    body = marshal.dumps(code := compile())
    with contextlib.suppress(OSError):
        private_dir(folder)
        with open(path, "wb") as output:
            output.write(_checksum(body) + body)
    return code
