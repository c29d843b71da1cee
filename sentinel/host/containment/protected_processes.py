"""The processes that containment never stops or kills.

They are identified by their executables, since any process can give itself any name.
"""

import contextlib
import os
from fnmatch import fnmatchcase

from sentinel.core.config.settings import MinionConfig
from sentinel.host.pidfd import ProcessHandle, open_process

SSHD = ("/usr/sbin/sshd", "/usr/bin/sshd", "/usr/local/sbin/sshd", "/sbin/sshd")
#: Without these there is no network, no log or no new login.
_SYSTEM = (
    *(
        f"{root}/lib/systemd/systemd-{part}"
        for root in ("", "/usr")
        for part in ("journald", "logind", "networkd", "resolved")
    ),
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
    executable = process.executable()
    if process.pid == 1 or process.is_kernel_thread:
        return "init, or part of the kernel"
    if process.pid in _own_lineage() or _is_daemon(process, config):
        return "Sentinel, or a process that it runs under"
    if executable in SSHD and _is_listener(process):
        return "sshd's listener"
    if executable in _SYSTEM:
        return f"{executable}, which the host needs"
    if any(fnmatchcase(executable, glob) for glob in config.settings.protected_processes):
        return f"{executable}, which is in protected_processes"
    return None
