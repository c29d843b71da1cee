"""Wakes a thread that is polling, from another thread or another process."""

import contextlib
import os
from pathlib import Path

from sentinel.core.files import opened, private_dir


class Wakeup:
    """A pipe that a thread can poll. With a `path` it is a FIFO that other processes can signal."""

    def __init__(self, path: Path | None = None) -> None:
        if path is None:
            self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        else:
            private_dir(path.parent)
            with contextlib.suppress(FileExistsError):
                os.mkfifo(path, 0o600)
            self._read = self._write = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def fileno(self) -> int:
        return self._read

    def signal(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write, b"!")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._read, 65536)

    def close(self) -> None:
        for fd in {self._read, self._write}:
            os.close(fd)


def signal_process(path: Path) -> bool:
    """Wake the process that polls this FIFO. False if none does."""
    try:
        with opened(path, os.O_WRONLY | os.O_NONBLOCK) as fd:
            os.write(fd, b"!")
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True
