"""The master's files as a minion sees them: checked by hash, fetched in chunks, kept on disk."""

import contextlib
import errno
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partialmethod
from pathlib import Path

import msgspec

from sentinel.bus.fileserver.roots import CHUNK_BYTES, split_url
from sentinel.bus.requests import FileChunk, GetFile, ListFolder, MinionRequest
from sentinel.core.atomic_write import draft_of, move_into_place
from sentinel.model.errors import Transient
from sentinel.model.values import normalise

Ask = Callable[[MinionRequest], object]
#: A cached file that no job has used for this long is removed.
KEEP_SECONDS = 7 * 86400
_IN_MEMORY_BYTES = 16 << 20


def _fetch_chunk(ask: Ask, request: GetFile) -> FileChunk | None:
    chunk: FileChunk | None = msgspec.convert(ask(request), FileChunk | None)
    return chunk


class CachedFile:
    """One of the master's files. It is downloaded on first use, unless the cache has it."""

    def __init__(self, ask: Ask, folder: Path, request: GetFile, info: FileChunk) -> None:
        self._ask = ask
        self._request = request
        self.shown = f"salt://{request.path}"
        # Named by content, so nothing that the master says becomes a path.
        self._path = folder / info.sha256
        self.sha256, self.mode, self._size = info.sha256, info.mode, info.size
        self._is_fetched = False

    def _download(self) -> Iterator[bytes]:
        digest, offset = hashlib.sha256(), 0
        while offset < self._size:
            chunk = _fetch_chunk(self._ask, msgspec.structs.replace(self._request, offset=offset))
            if not chunk or not chunk.content:
                break
            digest.update(chunk.content)
            offset += len(chunk.content)
            yield chunk.content
        if digest.hexdigest() != self.sha256:
            raise Transient(f"salt://{self._request.path} changed while it was fetched; try again")

    def _is_cached(self) -> bool:
        try:
            os.utime(self._path)
            with self._path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
        except FileNotFoundError:
            return False

    # Not cached_property: before Python 3.12 it has one lock, and all files would wait for one.
    @property
    def local_path(self) -> str:
        if not (self._is_fetched or self._is_cached()):
            with draft_of(self._path) as draft:
                with draft.open("wb") as file:
                    file.writelines(self._download())
                move_into_place(draft, self._path)
        self._is_fetched = True
        return str(self._path)

    def chunks(self) -> Iterator[bytes]:
        try:
            path = self.local_path
        except OSError as error:
            # A full disk must not stop a repair that writes to another.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or self._size > _IN_MEMORY_BYTES:
                raise
            yield from list(self._download())
            return
        with open(path, "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


class MasterFiles:
    """The master's files for one job, which sees only one version of each."""

    def __init__(self, ask: Ask, folder: Path, environments: Callable[[], list[str]]) -> None:
        self._ask = ask
        self._folder = folder
        self.environments = environments
        self._files: dict[tuple[str, str], CachedFile | None] = {}

    def find(self, url: str, saltenv: str) -> CachedFile | None:
        if (key := split_url(url, saltenv)) not in self._files:
            request = GetFile(normalise(key[0]), normalise(key[1]))
            info = _fetch_chunk(self._ask, request)
            self._files[key] = CachedFile(self._ask, self._folder, request, info) if info else None
        return self._files[key]

    def _list(self, url: str, saltenv: str, *, folders: bool) -> list[str]:
        path, saltenv = normalise(split_url(url, saltenv))
        return msgspec.convert(self._ask(ListFolder(path, saltenv, folders)), list[str])

    list_files = partialmethod(_list, folders=False)
    list_folders = partialmethod(_list, folders=True)


def prune(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        for path in folder.iterdir():
            if time.time() - path.stat().st_mtime > KEEP_SECONDS:
                path.unlink()
