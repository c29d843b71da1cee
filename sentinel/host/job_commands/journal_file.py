"""The file to which the command server writes a job's journal if the minion has stopped.

The server holds a lock on it for as long as the job's command runs.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sentinel.core.atomic_write import sync
from sentinel.core.files import opened, private_dir
from sentinel.host.job_commands.messages import Entry


class JournalFile:
    def __init__(self, folder: Path, jid: str) -> None:
        self._path = folder / jid

    def exists(self) -> bool:
        return self._path.exists()

    @contextlib.contextmanager
    def created(self) -> Iterator[int | None]:
        """Give the locked file, or None on a full disk. It is removed afterwards."""
        with contextlib.ExitStack() as stack:
            fd = None
            with contextlib.suppress(OSError):
                private_dir(self._path.parent)
                fd = stack.enter_context(opened(self._path, os.O_RDWR | os.O_CREAT | os.O_TRUNC))
                stack.callback(self._path.unlink, missing_ok=True)
                fcntl.flock(fd, fcntl.LOCK_EX)
            yield fd

    def running_command(self) -> int | None:
        """The pid of the command, 0 if that is not known, or None once the server is done."""
        with opened(self._path, os.O_RDONLY) as fd:
            try:
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                first_line = os.read(fd, 16).partition(b"\n")[0]
                return int(first_line) if first_line.isdigit() else 0
        return None

    def take(self) -> list[Entry]:
        """Read and remove the journal. It is empty if the job was cut off outside a command."""
        content = self._path.read_bytes().partition(b"\n")[2]
        self._path.unlink()
        # If a power cut brought the file back, the job's later commands would run twice.
        sync(self._path.parent)
        try:
            return msgspec.json.decode(content, type=list[Entry])
        except msgspec.DecodeError:
            return []
