"""Suspends a process, and resumes it."""

import contextlib
import re
import signal
import time
from collections.abc import Callable, Iterator

from sentinel.host.containment.protected_processes import why_protected
from sentinel.host.containment.reversible import BuiltInAction
from sentinel.host.facts import boot_id
from sentinel.host.pidfd import GONE, ProcessHandle, open_process
from sentinel.model.errors import Invalid, Refused, SentinelError, brief
from sentinel.model.values import Data

_SIGNAL_SECONDS = 2.0


def subject_of(process: ProcessHandle) -> str:
    """Name a process so that no later one has the same name, even after a reboot."""
    return f"{process.pid}@{process.start_ticks}-{boot_id()[:8]}"


@contextlib.contextmanager
def _open_subject(subject: str) -> Iterator[ProcessHandle | None]:
    if not (found := re.fullmatch(r"([0-9]{1,7})@[0-9]+-\w{8}", subject)):
        raise Invalid(f"{brief(subject)} does not name a process")
    with open_process(int(found[1])) as process:
        yield process if process and subject_of(process) == subject else None


def wait_until(condition: Callable[[], object]) -> bool:
    """Wait briefly for a condition, since a signal takes effect only when its process next runs."""
    deadline = time.monotonic() + _SIGNAL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _is_pending(process: ProcessHandle, number: int) -> bool:
    try:
        return bool(int(process.status("ShdPnd"), 16) >> (number - 1) & 1)
    except GONE:
        return False


def _is_halted(process: ProcessHandle) -> bool:
    if "D" not in (states := process.states()):
        return states <= {"T", "t"}
    # A thread that is waiting for a disk stops before it runs any more of its own code.
    return states == {"T", "D"} or (states == {"D"} and _is_pending(process, signal.SIGSTOP))


class Suspension(BuiltInAction):
    """Stops a process with SIGSTOP. The subject is what `subject_of` returns."""

    kind = "process"
    always_protected = "init, Sentinel, sshd's listener, and the services for logs and the network"
    protected_setting = "protected_processes"

    def check_allowed(self, subject: str) -> None:
        with _open_subject(subject) as process, contextlib.suppress(*GONE):
            if process and (why := why_protected(process, self.config)):
                raise Refused(f"process {process.pid} is protected: it is {why}")

    def read_original(self, subject: str) -> Data:
        with _open_subject(subject) as process:
            return {"stopped": bool(process and process.states() == {"T"})}

    def apply(self, subject: str, original: Data) -> None:
        with _open_subject(subject) as process:
            if process:
                process.send(signal.SIGSTOP)
                wait_until(lambda: _is_halted(process))

    def find_drift(self, subject: str, original: Data) -> str | None:
        with _open_subject(subject) as process:
            running = process and not _is_halted(process)
        return f"process {subject.partition('@')[0]} is running" if running else None

    def undo(self, subject: str, original: Data) -> None:
        with _open_subject(subject) as process:
            if process and not original["stopped"]:
                process.send(signal.SIGCONT)
                # SIGCONT wakes it at once. If it then stops itself again, that is not our doing.
                if "T" in process.states() and _is_pending(process, signal.SIGCONT):
                    raise SentinelError(f"process {process.pid} is still stopped")
