"""Files under `file_roots` or `pillar_roots`. No name, and no link, leads outside them."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partialmethod
from pathlib import Path

from sentinel.model.errors import Invalid, brief

CHUNK_BYTES = 1 << 20
_SCHEME = "salt://"
#: Version control's own folders may hold credentials, and old secrets.
_HIDDEN = frozenset((".git", ".hg", ".svn"))


def split_url(url: str, saltenv: str) -> tuple[str, str]:
    """The path from the root, and the environment."""
    path, _, url_saltenv = url.removeprefix(_SCHEME).partition("?saltenv=")
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if ".." in steps or "\0" in path or len(path) > 4096:
        raise Invalid(f"{brief(url)} is not a path inside the roots")
    return "/".join(steps), url_saltenv or saltenv


@lru_cache(maxsize=4096)
def _digest(path: str, *identity: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class LocalFile:
    def __init__(self, path: str, status: os.stat_result) -> None:
        self.local_path = self.shown = path
        self.mode, self.size = stat.S_IMODE(status.st_mode), status.st_size
        self._identity = (status.st_ino, status.st_size, status.st_ctime_ns)

    @property
    def sha256(self) -> str:
        return _digest(self.local_path, *self._identity)

    def chunks(self, offset: int = 0) -> Iterator[bytes]:
        with open(self.local_path, "rb") as file:
            file.seek(offset)
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


class Roots:
    """Finds and lists files in each environment's root folders."""

    def __init__(self, roots: Mapping[str, Sequence[Path]]) -> None:
        self._roots = {name: list(map(os.path.realpath, paths)) for name, paths in roots.items()}
        every_root = (root for paths in self._roots.values() for root in paths)
        self._root_prefixes = tuple(f"{root.rstrip('/')}/" for root in every_root)

    def environments(self) -> list[str]:
        return list(self._roots)

    def _confine(self, path: str) -> str | None:
        real = os.path.realpath(path)
        for root in self._root_prefixes:
            if f"{real}/".startswith(root) and _HIDDEN.isdisjoint(real[len(root) :].split("/")):
                return real
        return None

    def find(self, url: str, saltenv: str) -> LocalFile | None:
        """Find a file in the first root that has it."""
        path, saltenv = split_url(url, saltenv)
        for root in self._roots.get(saltenv, ()):
            try:
                status = os.stat(candidate := f"{root}/{path}")
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode) and (real := self._confine(candidate)):
                return LocalFile(real, status)
        return None

    def _walk(self, folder: str, name: str, parents: frozenset[str]) -> Iterator[tuple[str, bool]]:
        """Yield each path under the folder, and whether it is a folder."""
        if not (real := self._confine(folder)) or real in parents or not os.path.isdir(real):
            return
        if name:
            yield name, True
        with os.scandir(real) as entries:
            for entry in entries:
                path = f"{name}/{entry.name}".lstrip("/")
                if entry.is_dir():
                    yield from self._walk(entry.path, path, parents | {real})
                elif entry.is_file() and (not entry.is_symlink() or self._confine(entry.path)):
                    yield path, False

    def _list(self, url: str, saltenv: str, *, folders: bool) -> list[str]:
        path, saltenv = split_url(url, saltenv)
        all_entries = (
            entry
            for root in self._roots.get(saltenv, ())
            for entry in self._walk(f"{root}/{path}", path, frozenset())
        )
        return sorted({name for name, is_folder in all_entries if is_folder == folders})

    list_files = partialmethod(_list, folders=False)
    list_folders = partialmethod(_list, folders=True)
