"""What differs when a job's host is not the machine that its process runs on."""

import os

from sentinel.plugin.context import Context
from sentinel.plugin.host import Host, Identity, RemoteHost

_MINION_CACHE = "/var/lib/sentinel/minion/cache"


def identity(host: Host) -> Identity:
    if isinstance(host, RemoteHost):
        return host.identity()
    return Identity(os.geteuid(), os.getegid(), os.environ.get("PATH", os.defpath))


def work_folder(ctx: Context, *, lasting: bool = False) -> str:
    """Return the folder for Sentinel's own files on the job's host."""
    if isinstance(ctx.host, RemoteHost):
        return _MINION_CACHE if lasting else ctx.host.scratch()
    return str(ctx.cache_dir)


def temporary_path(host: Host, path: str) -> str:
    """Mark a path that the caller will remove. A remote host does so if the connection is cut."""
    if isinstance(host, RemoteHost):
        host.discard_later(path)
    return path
