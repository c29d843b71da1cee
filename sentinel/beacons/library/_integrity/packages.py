"""Tells whether a change is a package manager's, from that manager's own record of its files."""

import contextlib
import fcntl
import glob
import os
import re
import shutil
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sentinel.core.files import opened
from sentinel.host import processes
from sentinel.host.snapshots import Snapshot, hashed_snapshot
from sentinel.model.values import os_path

_FLOCK = struct.Struct("hhqqi4x")
#: Two files' times may come from different ticks of the kernel's clock.
_CLOCK_SLACK = 0.02
#: A deleted file has no time of its own. The beacon looks within this many seconds.
_DELETION_DELAY = 1.0
_DANGEROUS_BITS = 0o6002
_MERGED = re.compile(r"\A/usr(?=/(s?bin|lib\w*)(/|\Z))")

PathFilter = Callable[[str], bool]


class Entry(NamedTuple):
    """What a package manager has recorded about one of its files."""

    package: str
    installed: float
    digest: str | None
    #: dpkg records neither the mode nor a link's target.
    mode: int | None = None
    target: str | None = None


def is_locked(path: str) -> bool:
    with contextlib.suppress(OSError), opened(Path(path), os.O_RDONLY) as fd:
        answer = fcntl.fcntl(fd, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
        return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
    return False


def _mtime(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def _read(path: str) -> str:
    try:
        return os.fsdecode(Path(path).read_bytes())
    except OSError:
        return ""


class _Dpkg:
    _FOLDER = "/var/lib/dpkg"
    lock = f"{_FOLDER}/lock"
    records = (f"{_FOLDER}/status", f"{_FOLDER}/updates")

    def entries(self, prefixes: set[str], is_wanted: PathFilter) -> Iterator[tuple[str, Entry]]:
        conffiles = None
        for listing in glob.glob(f"{self._FOLDER}/info/*.list"):
            text, stem = _read(listing), listing.removesuffix(".list")
            if not any(prefix in text for prefix in prefixes):
                continue
            conffiles = dict(self._conffiles()) if conffiles is None else conffiles
            sums = {f"/{line[34:]}": line[:32] for line in _read(f"{stem}.md5sums").split("\n")}
            package, installed = os.path.basename(stem), _mtime(listing)
            for path in filter(is_wanted, text.split("\n")):
                yield path, Entry(package, installed, conffiles.get(path) or sums.get(path))

    def _conffiles(self) -> Iterator[tuple[str, str]]:
        # While dpkg runs, its newest records are in numbered files.
        for path in (self.records[0], *sorted(glob.glob(f"{self.records[1]}/[0-9]*"))):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                for line in file:
                    if found := line[:2] == b" /" and re.match(rb" (.+) ([0-9a-f]{32})\b", line):
                        yield os.fsdecode(found[1]), found[2].decode()

    def files_of(self, package: str) -> list[str]:
        return _read(f"{self._FOLDER}/info/{package}.list").split("\n")


class _Rpm:
    _FIELDS = ("FILENAMES", "=NAME", "=INSTALLTIME", "FILEDIGESTS", "FILEMODES", "FILELINKTOS")

    def __init__(self) -> None:
        query = processes.start(["rpm", "--eval", "%{_dbpath}"])
        folder = processes.communicate(query, b"", 10).stdout.strip()
        self.lock = f"{folder}/.rpm.lock"
        names = ("rpmdb.sqlite", "rpmdb.sqlite-wal", "Packages", "Packages.db")
        self.records = tuple(f"{folder}/{name}" for name in names)

    def entries(self, prefixes: set[str], is_wanted: PathFilter) -> Iterator[tuple[str, Entry]]:
        if not any(map(os.path.exists, self.records)):
            return  # A query would create a database.
        layout = "\\t".join(f"%{{{field}}}" for field in self._FIELDS)
        with processes.start(["rpm", "-qa", f"--qf=[{layout}\\n]"], merge_stderr=True) as rpm:
            for line in rpm.stdout or ():
                path, *fields = os.fsdecode(line).removesuffix("\n").split("\t")
                if len(fields) == len(self._FIELDS) - 1 and is_wanted(path):
                    name, installed, digest, mode, target = fields
                    # Its time is cut to whole seconds.
                    yield path, Entry(name, int(installed) + 1, digest, int(mode) & 0o7777, target)


class Packages:
    """Looks up watched paths in the records of dpkg and rpm."""

    def __init__(self, real_roots: Iterable[str]) -> None:
        self._dpkg = _Dpkg()
        self._managers: list[_Dpkg | _Rpm] = [self._dpkg]
        if shutil.which("rpm"):
            self._managers.append(_Rpm())
        self._is_merged = os.path.islink("/bin")
        keys = {self._key(root) for root in real_roots}
        if self._is_merged and "/usr" in keys:
            keys |= {"/bin", "/sbin", "/lib"}
        #: Every watched path starts with one of these.
        self._prefixes = {"/".join(key.split("/")[:3]) for key in keys}
        self._entries: dict[str, Entry] | None = None
        self._loaded = 0.0

    def _key(self, path: str) -> str:
        """A package may say /bin/ls for what is really in /usr/bin, or the reverse."""
        return _MERGED.sub("", path) if self._is_merged else path

    def is_busy(self) -> bool:
        return any(is_locked(manager.lock) for manager in self._managers)

    def was_running(self, new: Snapshot | None, longest_run: float) -> bool:
        """Whether a manager ran when this version was written, or when the path was deleted."""
        if self.is_busy():
            return True
        if not new:
            return 0 <= time.time() - self._last_written() < _DELETION_DELAY
        return 0 <= self._last_written() - new.stamp.ctime + _CLOCK_SLACK < longest_run

    def _last_written(self) -> float:
        return max(_mtime(path) for manager in self._managers for path in manager.records)

    def _entry(self, path: str) -> Entry | None:
        if self._entries is None or self._loaded != self._last_written():
            starts, entries = tuple(self._prefixes), dict[str, Entry]()
            self._loaded = self._last_written()
            for manager in self._managers:
                found = manager.entries(self._prefixes, lambda p: self._key(p).startswith(starts))
                for listed, entry in found:
                    # Of the packages that share a folder, the latest counts.
                    known = entries.setdefault(key := self._key(listed), entry)
                    entries[key] = max(known, entry, key=lambda each: each.installed)
            self._entries = entries
        return self._entries.get(self._key(path))

    def free_memory(self) -> None:
        """Drop the records, which are large and seldom needed."""
        self._entries = None

    def owner(self, path: str) -> str | None:
        return entry.package if (entry := self._entry(path)) else None

    def has_removed(self, path: str, old: Snapshot) -> bool:
        """Whether a package manager has removed this path, which a package used to own."""
        return self._last_written() >= old.stamp.ctime - _CLOCK_SLACK and not self._entry(path)

    def installer(self, path: str, old: Snapshot | None, new: Snapshot) -> str | None:
        """The package that put this here. Putting its bytes back by hand does not count."""
        if self._last_written() < new.stamp.ctime - _CLOCK_SLACK and new.kind != "directory":
            return None
        entry = self._entry(path)
        if not entry or (old and entry.installed < old.stamp.ctime):
            return None
        if entry.mode is None:
            gained = new.mode & ~(old.mode if old else 0) & _DANGEROUS_BITS
            if (gained and new.kind != "link") or new.uid not in (0, old.uid if old else 0):
                return None
        elif entry.mode != new.mode:
            return None
        return entry.package if self._is_as_recorded(path, new, entry) else None

    def _is_as_recorded(self, path: str, new: Snapshot, entry: Entry) -> bool:
        if new.kind == "directory":
            return not entry.digest and abs(entry.installed - new.stamp.ctime) < 3600
        if new.target is not None:
            if entry.target is not None:
                return entry.target == os_path(new.target)
            target = os.path.normpath(os.path.join(os.path.dirname(path), os_path(new.target)))
            return self._key(target) in map(self._key, self._dpkg.files_of(entry.package))
        if not (entry.digest and new.sha256):
            return False
        with_md5 = new if new.md5 else hashed_snapshot(path, (new.size or 0) + 1, md5=True)[0]
        is_same = with_md5 is not None and with_md5.sha256 == new.sha256
        return entry.digest in (new.sha256, with_md5.md5 if with_md5 and is_same else None)
