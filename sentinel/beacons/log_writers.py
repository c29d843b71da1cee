"""Tells whether any local user could have written a line of a log file.

Anyone can send a syslog daemon a message in another program's name, as with `logger -t sshd`. A
file that no such daemon writes to is as trustworthy as its permissions.
"""

import contextlib
import os
import stat
import time
from pathlib import Path

from sentinel.beacons import envelope
from sentinel.beacons.bounded import drop_oldest
from sentinel.beacons.logfile import decode_line
from sentinel.beacons.processes_by_name import ProcessNames
from sentinel.plugin.beacons import MAX_LINE_BYTES

#: These turn a line break in a message into something else, so each message makes one line.
_ONE_LINE_EACH = ("rsyslogd", "syslogd", "busybox")
_DAEMONS = (*_ONE_LINE_EACH, "syslog-ng", "metalog")
_RESCAN_SECONDS = 10.0
_MAX_LOGS = 1000
#: One for all beacons, since it has an entry for each of the host's processes.
_process_names = ProcessNames(_RESCAN_SECONDS)


def open_to_all(path: str) -> str | None:
    """Say how the file's permissions let any user write it; None if they do not."""
    try:
        file, folder = os.stat(path), os.stat(os.path.dirname(os.path.realpath(path)))
    except FileNotFoundError:
        return None
    if file.st_mode & stat.S_IWOTH:
        return f"any user can write to {path}"
    is_sticky_protected = folder.st_mode & stat.S_ISVTX and file.st_uid in (0, os.geteuid())
    if folder.st_mode & stat.S_IWOTH and not is_sticky_protected:
        return f"any user can create {path}"
    return None


def _writes_to(pid: int, file: os.stat_result) -> bool:
    try:
        descriptors = list(Path(f"/proc/{pid}/fd").iterdir())
    except PermissionError:
        return True  # Assume that it does, so that a person confirms the line.
    except OSError:
        return False
    for link in descriptors:
        # The link's mode is how the file was opened. A daemon may also read logs.
        with contextlib.suppress(OSError):
            if link.lstat().st_mode & stat.S_IWUSR and os.path.samestat(link.stat(), file):
                return True
    return False


def _can_see(pid: int, path: str) -> bool:
    """Whether the process sees this same file. A daemon in a container has logs of its own."""
    try:
        return os.path.samefile(f"/proc/{pid}/root{os.path.realpath(path)}", path)
    except PermissionError:
        return True
    except OSError:
        return False


def _running_daemons() -> dict[int, str]:
    return {pid: name for pid, name in _process_names.current().items() if name in _DAEMONS}


class SyslogDaemons:
    """Finds which running syslog daemon writes each log."""

    def __init__(self, stored: dict[str, str] | None) -> None:
        #: By log, the daemon that was seen to write it. It is stored, since a daemon closes its
        #: files at each rotation, and may not be running yet when a backlog is read.
        self.writers = stored or {}
        self._timestamped_logs: set[str] = set()
        self._checked = -_RESCAN_SECONDS
        self._has_stopped = False

    def writer_of(self, path: str) -> str | None:
        """The name of the daemon that writes this log, if one does."""
        if path not in self.writers:
            with contextlib.suppress(FileNotFoundError):
                file = os.stat(path)
                for pid, name in _running_daemons().items():
                    if _writes_to(pid, file):
                        self.writers[path] = name
            drop_oldest(self.writers, _MAX_LOGS)
        return self.writers.get(path)

    def problem(self, path: str, *, has_grown: bool) -> str | None:
        """Report a log whose daemon has stopped, and that nothing else writes."""
        was_stopped, now = self._has_stopped, time.monotonic()
        if now - self._checked > _RESCAN_SECONDS or (was_stopped and has_grown):
            self._checked = now
            has_writer = os.path.isfile(path) and self.writer_of(path)
            daemons = _running_daemons() if has_writer else {}
            self._has_stopped = bool(has_writer) and not any(_can_see(p, path) for p in daemons)
        if was_stopped and self._has_stopped and has_grown:
            self._has_stopped = False
            self.writers.pop(path, None)
        daemon = self.writers.get(path) if self._has_stopped else None
        return daemon and f"{daemon}, which writes {path}, is not running"

    def could_have_written(self, path: str, text: str) -> bool:
        """False for a line without a timestamp, if this daemon puts one before every line."""
        if self.writers[path] not in _ONE_LINE_EACH or envelope.split(text).stamp:
            return True
        if path not in self._timestamped_logs:
            with contextlib.suppress(OSError), open(path, "rb") as file:
                head = map(decode_line, file.read(MAX_LINE_BYTES).split(b"\n"))
                if any(entry.stamp and entry.program for entry in map(envelope.split, head)):
                    self._timestamped_logs.add(path)
        return path not in self._timestamped_logs
