"""The names of the running processes. Reading them all is slow, so most are cached."""

import contextlib
import time

from sentinel.host.pidfd import all_pids

#: A process this young may yet start another program, so its name is read again.
_STARTING_SECONDS = 2.0


class ProcessNames:
    def __init__(self, rescan_seconds: float) -> None:
        self._rescan_seconds = rescan_seconds
        #: By pid: the program's name, and when the process was first seen.
        self._processes: dict[int, tuple[str, float]] = {}
        self._rescanned = self._scanned = -rescan_seconds

    def current(self) -> dict[int, str]:
        now, known, self._processes = time.monotonic(), self._processes, {}
        if rescan := now - self._rescanned > self._rescan_seconds:
            self._rescanned = now
        for pid in all_pids():
            name, since = known.get(pid, ("", now if known else now - _STARTING_SECONDS))
            if rescan or not name or self._scanned - since < _STARTING_SECONDS:
                with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", "rb") as file:
                    name = file.read().strip().decode("ascii", "replace")
            self._processes[pid] = name, since
        self._scanned = now
        return {pid: name for pid, (name, _) in self._processes.items()}
