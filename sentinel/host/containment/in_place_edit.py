"""Edits a file's lines in place, so that an undo needs no free disk space."""

import os
from collections.abc import Callable

from sentinel.host.write_observer import WriteObserver

#: Returns a line's replacement, or None to drop the line.
LineEdit = Callable[[bytes], bytes | None]


def edit_lines(content: bytes, change: LineEdit) -> bytes:
    return b"\n".join(line for line in map(change, content.split(b"\n")) if line is not None)


def rewrite(fd: int, change: LineEdit, observer: WriteObserver) -> bool:
    """Apply `change` to each line of an open file. Return whether the file changed."""
    old = os.pread(fd, os.fstat(fd).st_size, 0)
    if (new := edit_lines(old, change)) == old:
        return False
    with observer.editing({os.readlink(f"/proc/self/fd/{fd}"): new}):
        _overwrite(fd, old, new)
    return True


def _overwrite(fd: int, old: bytes, new: bytes) -> None:
    if len(new) > len(old):
        # On a full disk, this fails before anything is overwritten.
        os.posix_fallocate(fd, 0, len(new))
    # The padding makes a crash before the truncation leave blank lines, not part of an old one.
    unwritten, position = memoryview(new.ljust(len(old), b"\n")), 0
    while position < len(unwritten):
        position += os.pwrite(fd, unwritten[position:], position)
    os.ftruncate(fd, len(new))
    os.fsync(fd)
