"""Holds a process by a descriptor, so that a later one with its pid is never mistaken for it."""

import contextlib
import os
import signal
from collections.abc import Iterator

from sentinel.model.values import to_text

#: The kernel gives the time of boot in whole seconds, and clock corrections can move it by one.
_START_TOLERANCE = 1.005
_KERNEL_THREAD = 0x00200000
#: What reading about a process raises once it has gone.
GONE = (FileNotFoundError, ProcessLookupError)


def _fields(stat: bytes) -> list[bytes]:
    """Split /proc/PID/stat from the state on. The name before that may hold anything."""
    return stat.rpartition(b")")[2].split()


class ProcessHandle:
    """One process, read and signalled through its open folder in /proc."""

    def __init__(self, pid: int, folder: int) -> None:
        self.pid = pid
        self.folder = folder
        fields = _fields(self.read("stat"))
        self.parent, self.has_terminal = int(fields[1]), bool(int(fields[4]))
        self.is_kernel_thread = bool(int(fields[6]) & _KERNEL_THREAD)
        #: When it started, in ticks since boot. With the pid, this identifies the process.
        self.start_ticks = int(fields[19])

    def read(self, name: str) -> bytes:
        with open(os.open(name, os.O_RDONLY, dir_fd=self.folder), "rb") as file:
            return file.read()

    def names_in(self, name: str) -> list[str]:
        return os.listdir(f"/proc/self/fd/{self.folder}/{name}")

    def link(self, name: str) -> str:
        """Read a link in its folder. The result is empty if the link is missing or unreadable."""
        try:
            return to_text(os.readlink(name.encode(), dir_fd=self.folder))
        except OSError:
            return ""

    def executable(self) -> str:
        return self.link("exe").removesuffix(" (deleted)")

    def status(self, key: str) -> str:
        """Return the first word of a line in its status file."""
        return self.read("status").partition(f"\n{key}:".encode())[2].split()[0].decode()

    def started(self) -> float:
        """Return when it started, as psutil's create_time does."""
        import psutil

        return psutil.boot_time() + self.start_ticks / os.sysconf("SC_CLK_TCK")

    def states(self) -> set[str]:
        """Return its live threads' states, as ps shows them. There are none once it has exited."""
        states = set()
        with contextlib.suppress(*GONE):
            for thread in self.names_in("task"):
                with contextlib.suppress(*GONE):
                    states.add(_fields(self.read(f"task/{thread}/stat"))[0].decode())
        return states - {"Z", "X"}

    def send(self, number: int) -> None:
        with contextlib.suppress(*GONE):
            try:
                signal.pidfd_send_signal(self.folder, number)
            except (AttributeError, OSError):
                # Before Linux 5.1. Reading fails if the process has gone, which leaves no real gap.
                self.read("stat")
                os.kill(self.pid, number)


@contextlib.contextmanager
def open_process(pid: int, started: float | None = None) -> Iterator[ProcessHandle | None]:
    """Yield None if there is no such process, or the one with that pid started at another time."""
    with contextlib.ExitStack() as stack:
        process = None
        with contextlib.suppress(*GONE):
            stack.callback(os.close, folder := os.open(f"/proc/{pid}", os.O_RDONLY))
            found = ProcessHandle(pid, folder)
            same = started is None or abs(found.started() - started) <= _START_TOLERANCE
            # A thread's id has a folder too, and would reach the whole process.
            process = found if same and int(found.status("Tgid")) == pid else None
        yield process


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]
