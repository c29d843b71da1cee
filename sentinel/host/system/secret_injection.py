"""Hands secrets to programs through memory: a tmpfs file, or the environment."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sentinel.core.secrets.backend import as_text, parse_reference
from sentinel.core.secrets.masking import remember_secret
from sentinel.host.system.file_tree import find_ownership
from sentinel.host.system.programs import run
from sentinel.host.system.remote_hosts import temporary_path
from sentinel.model.errors import Refused, SentinelError
from sentinel.model.values import to_bytes, traverse
from sentinel.plugin.context import Context
from sentinel.plugin.host import Host

_SHARED_MEMORY = "/dev/shm"


def fetch(ctx: Context, name: str) -> str:
    """Return a secret's value. `pillar:KEY` is a value in pillar, which is masked from now on."""
    if (reference := parse_reference(name)).backend != "pillar":
        return as_text(ctx.upstream.secret(name))
    if (value := traverse(ctx.pillar, reference.path)) in (None, "", {}, []):
        raise SentinelError(f"pillar has no value at {reference.path}")
    return remember_secret(as_text(value))


def require_memory(host: Host, path: str) -> None:
    """Refuse a path unless the nearest existing folder above it is on tmpfs or ramfs."""
    folder = host.real_path(posixpath.dirname(path))
    while not host.exists(folder):
        folder = posixpath.dirname(folder)
    kind = run(host, "stat", "--file-system", "--format=%T", "--", folder).stdout.strip()
    if kind not in ("tmpfs", "ramfs"):
        hint = f"use a path under /run or {_SHARED_MEMORY}"
        raise Refused(f"{path} would be on {kind}, not in memory", hint=hint)


@contextmanager
def in_files(host: Host, secrets: Mapping[str, str], user: str | None) -> Iterator[dict[str, str]]:
    """Yield the path of a private file for each secret. The files are removed afterwards."""
    if not secrets:
        yield {}
        return
    folder = temporary_path(host, f"{_SHARED_MEMORY}/sentinel-{os.urandom(16).hex()}")
    require_memory(host, folder)
    # The folder stays ours, so that the user cannot put a link where a file is about to go.
    host.make_directory(folder, find_ownership(host, None, None, 0o711))
    try:
        paths = {name: f"{folder}/{index}" for index, name in enumerate(secrets)}
        for name, path in paths.items():
            host.write(path, [to_bytes(secrets[name])], find_ownership(host, user, None, 0o400))
        yield paths
    finally:
        host.remove(folder)
