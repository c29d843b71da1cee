"""Paths as text. Nothing here looks at the disk."""

import os

from sentinel.plugin.context import Context
from sentinel.plugin.functions import function


@function("reads", in_pillar=True, example="file.dirname /etc/ssh/sshd_config")
def dirname(ctx: Context, path: str) -> str:
    """Return a path without its last part."""
    return os.path.dirname(path)


@function("reads", in_pillar=True, example="file.basename /etc/ssh/sshd_config")
def basename(ctx: Context, path: str) -> str:
    """Return a path's last part."""
    return os.path.basename(path)


@function("reads", in_pillar=True, example="file.join /etc ssh sshd_config")
def join(ctx: Context, first: str, *args: str) -> str:
    """Join parts into one path."""
    return os.path.join(first, *args)


@function("reads", example="file.normpath /etc/ssh/../hosts")
def normpath(ctx: Context, path: str) -> str:
    """Return a path without `.`, `..` or doubled slashes."""
    return os.path.normpath(path)
