"""A minion's archives, from when they are collected until a while after the master has them.

Each is `HASH.zip` with its label in `HASH.label`, and `HASH.sent` once a master has confirmed it.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from sentinel.core.atomic_write import move_into_place, write_once
from sentinel.core.config.settings import MinionConfig
from sentinel.core.files import private_dir
from sentinel.core.spool import RESERVE_BYTES
from sentinel.model.errors import SentinelError
from sentinel.model.evidence import EvidenceMetadata, evidence_id
from sentinel.model.values import Data
from sentinel.plugin.context import JobInfo

SMALLEST_BYTES = 64 << 10
#: Left free on the disk, so that evidence never takes the room of events and leases.
_KEPT_FREE_BYTES = 3 * RESERVE_BYTES
_DEFAULT_WAIT = 1.0


def _bytes_in(paths: Iterable[Path]) -> int:
    total = 0
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


class PendingUploads:
    """The folder of archives. When room is short, those that were sent are removed first."""

    def __init__(self, config: MinionConfig, is_connected: Callable[[], bool]) -> None:
        self._config = config
        self._is_connected = is_connected
        self._folder = config.paths.beside_state("evidence")
        self.changed = threading.Event()

    def file(self, sha256: str, suffix: str = "zip") -> Path:
        return self._folder / f"{sha256}.{suffix}"

    def hashes(self) -> list[str]:
        """Return the archives' hashes, oldest first."""
        found = []
        for path in self._folder.glob("*.zip"):
            with contextlib.suppress(FileNotFoundError):
                found.append((path.stat().st_mtime, path.stem))
        return [sha256 for _, sha256 in sorted(found)]

    def label(self, sha256: str) -> EvidenceMetadata:
        return msgspec.json.decode(self.file(sha256, "label").read_bytes(), type=EvidenceMetadata)

    def note_sent(self, sha256: str) -> None:
        self.file(sha256, "sent").touch(0o600)

    def remove(self, sha256: str) -> None:
        for suffix in ("zip", "label", "sent"):
            self.file(sha256, suffix).unlink(missing_ok=True)

    def _room(self) -> int:
        used, disk = _bytes_in(self._folder.iterdir()), os.statvfs(self._folder)
        free = disk.f_bavail * disk.f_frsize - _KEPT_FREE_BYTES
        return min(self._config.settings.evidence_spool_size - used, free)

    def _make_room(self, size: int) -> int:
        for draft in self._folder.glob("*.draft"):
            if not os.path.exists(f"/proc/{draft.name.partition('-')[0]}"):
                draft.unlink(missing_ok=True)  # Its writer crashed.
        sent = [sha256 for sha256 in self.hashes() if self.file(sha256, "sent").exists()]
        # A restored master gets sent archives back from here, so keep them if that would not help.
        if self._room() + _bytes_in(map(self.file, sent)) < SMALLEST_BYTES:
            return 0
        while (room := self._room()) < size and sent:
            self.remove(sent.pop(0))
        return min(size, room)

    @contextlib.contextmanager
    def draft(self, size: int) -> Iterator[tuple[Path, int]]:
        private_dir(self._folder)
        if (room := self._make_room(size)) < SMALLEST_BYTES:
            hint = "free some space, bring the master back, or raise evidence_spool_size"
            raise SentinelError(f"there is no room for more evidence in {self._folder}", hint=hint)
        (path := self._folder / f"{os.getpid()}-{os.urandom(6).hex()}.draft").touch(0o600)
        try:
            yield path, room
        finally:
            path.unlink(missing_ok=True)

    def submit(self, draft: Path, sha256: str, job: JobInfo) -> Data:
        label = EvidenceMetadata(sha256, draft.stat().st_size, time.time(), job.jid, job.cause)
        # Write the label first, since an archive is sent as soon as it has its name.
        write_once(self.file(sha256, "label"), msgspec.json.encode(label))
        move_into_place(draft, self.file(sha256))
        self.changed.set()
        return {"id": evidence_id(self._config.id, sha256), "size": label.size}

    def await_upload(self, sha256: str, seconds: float | None) -> bool:
        deadline = time.monotonic() + (seconds or _DEFAULT_WAIT)
        while not self.file(sha256, "sent").exists():
            if time.monotonic() > deadline or not (seconds or self._is_connected()):
                return False
            time.sleep(0.01)
        return True
