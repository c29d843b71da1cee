"""The kernel's inotify calls.

The watchdog library is not used: it takes a thread for each watch, and holds back all events for
half a second after a file is moved out of a folder.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator

from sentinel.model.errors import SentinelError

ACCESS, MODIFY, ATTRIB, CLOSE_WRITE = 0x1, 0x2, 0x4, 0x8
CLOSE_NOWRITE, OPEN, MOVED_FROM, MOVED_TO = 0x10, 0x20, 0x40, 0x80
CREATE, DELETE, DELETE_SELF, MOVE_SELF = 0x100, 0x200, 0x400, 0x800
UNMOUNT, OVERFLOW, IGNORED, ISDIR = 0x2000, 0x4000, 0x8000, 0x40000000
ONLYDIR, DONT_FOLLOW, EXCL_UNLINK, _MASK_ADD = 0x1000000, 0x2000000, 0x4000000, 0x20000000

APPEARED, VANISHED = CREATE | MOVED_TO, DELETE | MOVED_FROM
WRITTEN = MODIFY | CLOSE_WRITE | ATTRIB

_HEADER = struct.Struct("iIII")
_BUFFER_BYTES = 64 << 10
_LONGEST_EVENT = _HEADER.size + 256


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0:
            hint = "raise fs.inotify.max_user_instances, or the limit on open files"
            raise SentinelError(f"cannot watch files: {os.strerror(ctypes.get_errno())}", hint=hint)

    def fileno(self) -> int:
        return self._fd

    def add(self, path: str, mask: int) -> int:
        """Return the watch's number. A file has one watch under all its names, and masks add up."""
        watch: int = self._libc.inotify_add_watch(self._fd, os.fsencode(path), mask | _MASK_ADD)
        if watch >= 0:
            return watch
        code = ctypes.get_errno()
        too_many = "out of watches; raise fs.inotify.max_user_watches"
        raise OSError(code, too_many if code == errno.ENOSPC else os.strerror(code), path)

    def remove(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self._fd, watch)

    def read(self) -> Iterator[tuple[int, int, int, str]]:
        """Yield each queued event's watch, mask, cookie and name."""
        # Up to about 8 MiB, so that no writer can keep it busy.
        for _ in range(128):
            try:
                buffer, offset = os.read(self._fd, _BUFFER_BYTES), 0
            except BlockingIOError:
                return
            while offset < len(buffer):
                watch, mask, cookie, length = _HEADER.unpack_from(buffer, offset)
                offset += _HEADER.size + length
                name = buffer[offset - length : offset].rstrip(b"\0")
                yield watch, mask, cookie, os.fsdecode(name)
            if len(buffer) < _BUFFER_BYTES - _LONGEST_EVENT:
                return

    def close(self) -> None:
        os.close(self._fd)
