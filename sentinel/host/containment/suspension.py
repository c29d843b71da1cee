"""Suspends and resumes a process, and knows the processes that containment must never touch."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from sentinel.core.config.settings import MinionConfig
from sentinel.host.containment.reversible import BuiltInAction
from sentinel.host.facts import boot_id
from sentinel.host.pidfd import GONE, ProcessHandle, open_process
from sentinel.model.errors import Invalid, Refused, SentinelError, brief
from sentinel.model.values import Data

_SIGNAL_SECONDS = 2.0


SSHD = ("/usr/sbin/sshd", "/usr/bin/sshd", "/usr/local/sbin/sshd", "/sbin/sshd")
#: Without these there is no network, no log or no new login.
_SYSTEMD = ("journald", "logind", "networkd", "resolved")
_ESSENTIAL_PROGRAMS = (
    *(f"{root}/lib/systemd/systemd-{part}" for root in ("", "/usr") for part in _SYSTEMD),
    "/usr/sbin/NetworkManager",
)


def _own_lineage() -> set[int]:
    lineage, pid = set(), os.getpid()
    while pid and pid not in lineage:
        lineage.add(pid)
        with open_process(pid) as process:
            pid = process.parent if process else 0
    return lineage


def _is_daemon(process: ProcessHandle, config: MinionConfig) -> bool:
    """A running master or minion holds its folder open, as a lock."""
    folders = {os.path.realpath(config.paths.state.with_name(r)) for r in ("master", "minion")}
    with contextlib.suppress(OSError):
        for number in process.names_in("fd"):
            if (target := process.link(name := f"fd/{number}")) in folders:
                return os.path.samestat(os.stat(name, dir_fd=process.folder), os.stat(target))
    return False


def _is_listener(process: ProcessHandle) -> bool:
    with open_process(process.parent) as parent:
        serves_a_login = parent and parent.executable() in SSHD
    return not serves_a_login and process.status("Uid") == "0"


def why_protected(process: ProcessHandle, config: MinionConfig) -> str | None:
    """Say why a process is protected, if it is. Names can be faked, so the executable decides."""
    executable = process.executable()
    if process.pid == 1 or process.is_kernel_thread:
        return "init, or part of the kernel"
    if process.pid in _own_lineage() or _is_daemon(process, config):
        return "Sentinel, or a process that it runs under"
    if executable in SSHD and _is_listener(process):
        return "sshd's listener"
    if executable in _ESSENTIAL_PROGRAMS:
        return f"{executable}, which the host needs"
    if any(fnmatchcase(executable, glob) for glob in config.settings.protected_processes):
        return f"{executable}, which is in protected_processes"
    return None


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
