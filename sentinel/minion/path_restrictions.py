"""The files that a job under a policy may not change or read, whatever it is allowed to call."""

import glob
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import sentinel
from sentinel.core.config.settings import Paths
from sentinel.host.running_jobs import JobHost, RunningJob
from sentinel.model.errors import brief
from sentinel.model.values import os_path
from sentinel.plugin.host import UNCHANGED, Ownership

#: A process's memory holds its keys.
_MEMORY = (
    "/proc/kcore",
    *(f"/proc/{p}/{n}" for p in ("*", "*/task/*") for n in ("mem", "environ")),
)
_MAX_LINKS = 40


def _spellings(path: str) -> set[str]:
    """Return the path itself, each link that it leads through, and where it ends."""
    spellings = {os.path.realpath(path)}
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path.rstrip("/") or "/")
        spellings.add(path := os.path.normpath(os.path.join(os.path.realpath(folder), name)))
        if not os.path.islink(path):
            break
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return spellings


def _as_globs(paths: Iterable[Path | str]) -> list[str]:
    """A link among a path's folders decides where it leads, so that link is restricted too."""
    spellings: set[str] = set()
    for path in map(Path, paths):
        spellings |= _spellings(str(path))
        for folder in filter(Path.is_symlink, path.parents):
            inside = path.relative_to(folder)
            spellings |= {str(Path(each) / inside) for each in _spellings(str(folder))}
    return list(map(glob.escape, spellings))


def _touches(path: str, globs: Iterable[str], *, or_above: bool) -> bool:
    for parts in (Path(each).parts for each in _spellings(os_path(path))):
        for steps in (Path(each).parts for each in globs):
            if (or_above or len(parts) >= len(steps)) and all(map(fnmatchcase, parts, steps)):
                return True
    return False


class PathRestrictions:
    """Refuses to read secrets, and to change secrets or the minion's own files."""

    def __init__(
        self, paths: Paths, unreadable: Sequence[str], refuse: Callable[[str], NoReturn]
    ) -> None:
        self._paths, self._unreadable, self._refuse = paths, unreadable, refuse

    @cached_property
    def _secret_files(self) -> list[str]:
        keys = self._paths.keys
        real = map(os.path.realpath, self._unreadable)
        return [*_as_globs([keys.parent, *keys.glob("*")]), *_MEMORY, *self._unreadable, *real]

    @cached_property
    def _minion_files(self) -> list[str]:
        config, state = self._paths.config, self._paths.state
        inside = (config.glob(each) for each in ("*", "*.d/*", "plugins/*", "plugins/*/*"))
        links = [path for matches in inside for path in matches if path.is_symlink()]
        python = (sys.executable, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
        environment = [sys.prefix] if sys.prefix != sys.base_prefix else []
        program = (*sentinel.__path__, *python, *environment, os.path.abspath(sys.argv[0]))
        return _as_globs([config, *links, state.parent, self._paths.run, *program])

    def _is_scratch(self, path: str) -> bool:
        """Downloads and backups may change, but not `files`, which holds compiled templates."""
        cache = Path(os.path.realpath(self._paths.state)) / "cache"
        files = cache / "files"
        spellings = map(Path, _spellings(os_path(path)))
        return all(cache in each.parents and not each.is_relative_to(files) for each in spellings)

    def check_read(self, path: str, *, whole_tree: bool = False) -> None:
        if _touches(path, self._secret_files, or_above=whole_tree):
            self._refuse(f"reading {brief(path, 200)}: it holds secrets")

    def check_change(self, path: str, *, whole_tree: bool = True) -> None:
        if _touches(path, self._minion_files, or_above=whole_tree) and not self._is_scratch(path):
            self._refuse(f"changing {brief(path, 200)}: the minion's own files are there")
        if _touches(path, self._secret_files, or_above=whole_tree):
            self._refuse(f"changing {brief(path, 200)}: it holds secrets")

    def check_new_folder(self, path: str) -> None:
        if Path(path) != self._paths.state / "cache":
            self.check_change(path, whole_tree=False)


class RestrictedHost(JobHost):
    """The local host, with every read and write checked against the restrictions."""

    def __init__(self, running: RunningJob, restrictions: PathRestrictions) -> None:
        super().__init__(running)
        self._restrictions = restrictions

    def chunks(self, path: str) -> Iterator[bytes]:
        self._restrictions.check_read(path)
        return super().chunks(path)

    def write(
        self, path: str, content: Iterable[bytes], ownership: Ownership = UNCHANGED, **options: Any
    ) -> None:
        self._restrictions.check_change(path)
        super().write(path, content, ownership, **options)

    def overwrite(self, path: str, content: bytes) -> None:
        self._restrictions.check_change(path)
        super().overwrite(path, content)

    def append_lines(self, path: str, content: bytes) -> None:
        self._restrictions.check_change(path)
        super().append_lines(path, content)

    def touch(self, path: str, atime: float | None, mtime: float | None) -> None:
        self._restrictions.check_change(path, whole_tree=False)
        super().touch(path, atime, mtime)

    def set_ownership(self, path: str, ownership: Ownership) -> None:
        self._restrictions.check_change(path)
        super().set_ownership(path, ownership)

    def make_directory(self, path: str, ownership: Ownership = UNCHANGED) -> None:
        self._restrictions.check_new_folder(path)
        super().make_directory(path, ownership)

    def link(self, path: str, target: str) -> None:
        self._restrictions.check_change(path)
        # Otherwise the link could lead a program, which is not restricted, to that target.
        self._restrictions.check_change(os.path.join(os.path.dirname(path), target))
        super().link(path, target)

    def rename(self, path: str, new_path: str) -> None:
        self._restrictions.check_change(path)
        self._restrictions.check_change(new_path)
        super().rename(path, new_path)

    def remove(self, path: str) -> None:
        self._restrictions.check_change(path)
        super().remove(path)
