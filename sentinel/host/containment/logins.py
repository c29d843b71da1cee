"""Finds and ends a user's open logins. Services that merely run as the user are left alone."""

import contextlib
import posixpath
import signal
from collections.abc import Iterator
from typing import NamedTuple

from sentinel.core.config.settings import MinionConfig
from sentinel.host.containment.protected_processes import why_protected
from sentinel.host.containment.suspension import wait_until
from sentinel.host.pidfd import GONE, ProcessHandle, all_pids, open_process

_LOGIN_PROGRAMS = ("sshd", "sshd-session", "dropbear", "login")


class _Process(NamedTuple):
    parent: int
    start_ticks: int
    is_the_users: bool
    #: It is known to be part of one of the user's logins, whatever its parent is.
    in_login: bool
    is_login_server: bool


def _login_uid(process: ProcessHandle) -> int | None:
    """Return the uid that PAM set at login. It lasts through sudo and nohup."""
    try:
        return int(process.read("loginuid"))
    except OSError:
        return None


def _survey(uid: int) -> dict[int, _Process]:
    seen = {}
    for pid in all_pids():
        with open_process(pid) as process, contextlib.suppress(*GONE):
            if process:
                is_the_users = int(process.status("Uid")) == uid
                in_login = _login_uid(process) == uid or (is_the_users and process.has_terminal)
                server = posixpath.basename(process.executable()) in _LOGIN_PROGRAMS
                seen[pid] = _Process(
                    process.parent, process.start_ticks, is_the_users, in_login, server
                )
    return seen


def _lineage(pid: int, seen: dict[int, _Process]) -> Iterator[_Process]:
    """Yield a process and its ancestors, with a bound, as reused pids could form a cycle."""
    for _ in seen:
        if pid not in seen:
            return
        yield seen[pid]
        pid = seen[pid].parent


def _in_login(pid: int, seen: dict[int, _Process]) -> bool:
    has_users_process = False
    for process in _lineage(pid, seen):
        has_users_process = has_users_process or process.is_the_users
        if process.in_login or (has_users_process and process.is_login_server):
            return True
        # The ancestors of a login server started that server, and are not part of this login.
        if process.is_login_server:
            break
    return False


def _kill_logins(uid: int, config: MinionConfig) -> int:
    seen, killed = _survey(uid), 0
    for pid in (pid for pid in seen if _in_login(pid, seen)):
        with open_process(pid) as process, contextlib.suppress(*GONE):
            same = process and process.start_ticks == seen[pid].start_ticks
            if process and same and process.states() and not why_protected(process, config):
                process.send(signal.SIGKILL)
                killed += 1
    return killed


def end_logins(uid: int, config: MinionConfig) -> bool:
    """Kill until none is left, since a process may fork meanwhile. False if some would not die."""
    return wait_until(lambda: not _kill_logins(uid, config))
