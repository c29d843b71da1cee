"""The names of the running processes. Reading them all is slow, so most are cached."""

import contextlib
import threading
import time

from sentinel.host.pidfd import all_pids

#: A young process may yet start another program, as a container's start-up script does. So its name
#: is read at each scan for this long, and then each time that it has become half as old again.
_STARTING_SECONDS = 2.0


class ProcessNames:
    """Threads may share it."""

    def __init__(self, rescan_seconds: float) -> None:
        self._rescan_seconds = rescan_seconds
        #: By pid: the program's name, when the process was first seen, and its age when last read.
        self._processes: dict[int, tuple[str, float, float]] = {}
        self._lock = threading.Lock()

    def current(self) -> dict[int, str]:
        with self._lock:
            return self._scan()

    def _scan(self) -> dict[int, str]:
        now, known, self._processes = time.monotonic(), self._processes, {}
        for pid in all_pids():
            name, since, age = known.get(pid, ("", now, 0.0))
            pause = min(age / 2, self._rescan_seconds)
            if not name or age < _STARTING_SECONDS or now - since >= age + pause:
                with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", "rb") as file:
                    name = file.read().strip().decode("ascii", "replace")
                age = now - since
            self._processes[pid] = name, since, age
        return {pid: name for pid, (name, _, _) in self._processes.items()}
