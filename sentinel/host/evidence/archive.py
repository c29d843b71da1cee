"""An archive of evidence: a zip file with a manifest of hashes.

The zip's comment is the SHA-256 of every byte before it, so damage shows wherever it is.
"""

import contextlib
import hashlib
import os
import stat
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO, NamedTuple

import msgspec

from sentinel.model.errors import explain
from sentinel.model.values import Data, normalise

MANIFEST = "manifest.json"
_SEAL_BYTES = 64
_CHUNK_BYTES = 1 << 20
_MAX_MANIFEST_BYTES = 64 << 20
#: Deflate reaches about 1,030. Only entries that share their data can exceed this.
_MAX_RATIO = 1100
#: More than an entry takes in the zip's two headers and in the manifest, besides its name.
_ENTRY_BYTES = 400
#: Room for the part of the manifest that is not about entries.
_MANIFEST_BYTES = 16 << 10
_BAD_FORMAT = (zipfile.BadZipFile, zlib.error, msgspec.DecodeError)
_UNREADABLE = (*_BAD_FORMAT, EOFError, KeyError, OSError, RuntimeError, ValueError)


def _hash_up_to_seal(file: IO[bytes]) -> tuple[bytes, "hashlib._Hash"]:
    """Read up to the seal. Return the seal that should follow, and the hash so far."""
    digest, unread = hashlib.sha256(), max(0, file.seek(0, os.SEEK_END) - _SEAL_BYTES)
    file.seek(0)
    while chunk := file.read(min(unread, _CHUNK_BYTES)):
        digest.update(chunk)
        unread -= len(chunk)
    return digest.hexdigest().encode(), digest


class Writer:
    """Writes an archive that stays within a size."""

    def __init__(self, file: IO[bytes], max_size: int) -> None:
        """`max_size` is counted before compression, so it bounds the unpacked size too."""
        self._file = file
        # The fastest level, since a response is waiting.
        self._zip = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        self._zip.comment = bytes(_SEAL_BYTES)
        self.room = max_size - _MANIFEST_BYTES - max_size // 1000
        self.entries: dict[str, Data] = {}

    def add(self, name: str, facts: Data, chunks: Iterable[bytes], limit: int) -> bool:
        """Add an entry, marked `cut` if it is incomplete. Return False if there is no room."""
        if name in self.entries:
            return True
        cost = _ENTRY_BYTES + 3 * len(name.encode()) + len(msgspec.json.encode(normalise(facts)))
        if self.room <= cost:
            return False
        limit, size, digest = min(limit, self.room - cost), 0, hashlib.sha256()
        source, cut = iter(chunks), facts.get("cut")
        with self._zip.open(name, "w", force_zip64=limit > 1 << 30) as entry:
            while True:
                try:
                    chunk = next(source)
                except StopIteration:
                    break
                except Exception as error:
                    cut = explain(error)[:100]
                    break
                kept = chunk[: limit - size]
                entry.write(kept)
                digest.update(kept)
                size += len(kept)
                if len(kept) < len(chunk):
                    cut = "too large"
                    break
        self.room -= cost + size
        self.entries[name] = {**facts, "size": size, "sha256": digest.hexdigest(), "cut": cut}
        return True

    def close(self) -> None:
        """Close an unfinished archive, as on a full disk, so that its finaliser does not try."""
        with contextlib.suppress(OSError, ValueError):
            self._zip.close()

    def finish(self, metadata: Data) -> str:
        """Add the manifest and the seal, and return the SHA-256 of the whole archive."""
        manifest = normalise({"format": 1, **metadata, "files": self.entries})
        self._zip.writestr(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest), indent=1))
        for info in self._zip.infolist():
            # Nothing that is unpacked can be run by accident.
            info.external_attr = (stat.S_IFREG | 0o600) << 16
        self._zip.close()
        seal, digest = _hash_up_to_seal(self._file)
        self._file.write(seal)
        self._file.flush()
        os.fsync(self._file.fileno())
        digest.update(seal)
        return digest.hexdigest()


class _ManifestEntry(msgspec.Struct):
    size: int
    sha256: str


class _Manifest(msgspec.Struct):
    files: dict[str, _ManifestEntry]


class Verification(NamedTuple):
    sha256: str
    size: int
    files: int
    problems: list[str]


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open an archive that a hostile minion may have made to unpack without end."""
    size, archive = file.seek(0, os.SEEK_END), zipfile.ZipFile(file)
    entries = archive.infolist()
    # Python unpacks the other methods into memory whole, however little is read.
    if {each.compress_type for each in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise zipfile.BadZipFile("it uses a compression other than Deflate")
    if sum(each.file_size for each in entries) > _MAX_RATIO * size:
        raise zipfile.BadZipFile(f"it would unpack to over {_MAX_RATIO:,} times its size")
    return archive


def _entry_problem(archive: zipfile.ZipFile, name: str, listed: _ManifestEntry) -> str | None:
    digest, size = hashlib.sha256(), 0
    try:
        with archive.open(name) as entry:
            while size <= listed.size and (chunk := entry.read(_CHUNK_BYTES)):
                digest.update(chunk)
                size += len(chunk)
    except _UNREADABLE:
        return f"{name} is missing or damaged"
    is_same = (size, digest.hexdigest()) == (listed.size, listed.sha256)
    return None if is_same else f"{name} differs from the manifest"


def verify(file: IO[bytes]) -> Verification:
    """Check an archive. Nothing is unpacked to disk, since a hostile minion may have made it."""
    seal, digest = _hash_up_to_seal(file)
    digest.update(stored_seal := file.read())
    size, files = file.tell(), {}
    problems = [] if stored_seal == seal else ["the archive has changed since it was sealed"]
    try:
        with open_zip(file) as archive, archive.open(MANIFEST) as manifest:
            files = msgspec.json.decode(manifest.read(_MAX_MANIFEST_BYTES), type=_Manifest).files
            problems += filter(None, (_entry_problem(archive, *item) for item in files.items()))
            if sorted(archive.namelist()) != sorted([*files, MANIFEST]):
                problems.append("its files are not those that the manifest lists")
    except _UNREADABLE as error:
        problems.append(f"the manifest cannot be read: {explain(error)}")
    return Verification(digest.hexdigest(), size, len(files), normalise(problems))
