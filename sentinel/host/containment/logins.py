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


class _Seen(NamedTuple):
    parent: int
    start_ticks: int
    is_theirs: bool
    #: It is known to be part of one of the user's logins, whatever its parent is.
    in_login: bool
    lets_people_in: bool


def _login_uid(process: ProcessHandle) -> int | None:
    """PAM sets it at login, and it lasts through sudo and nohup."""
    try:
        return int(process.read("loginuid"))
    except OSError:
        return None


def _survey(uid: int) -> dict[int, _Seen]:
    seen = {}
    for pid in all_pids():
        with open_process(pid) as process, contextlib.suppress(*GONE):
            if process:
                is_theirs = int(process.status("Uid")) == uid
                in_login = _login_uid(process) == uid or (is_theirs and process.has_terminal)
                door = posixpath.basename(process.executable()) in _LOGIN_PROGRAMS
                seen[pid] = _Seen(process.parent, process.start_ticks, is_theirs, in_login, door)
    return seen


def _line_of(pid: int, seen: dict[int, _Seen]) -> Iterator[_Seen]:
    """It and its ancestors. Bounded, since reused pids could make a circle."""
    for _ in seen:
        if pid not in seen:
            return
        yield seen[pid]
        pid = seen[pid].parent


def _in_login(pid: int, seen: dict[int, _Seen]) -> bool:
    theirs = False
    for process in _line_of(pid, seen):
        theirs = theirs or process.is_theirs
        if process.in_login or (theirs and process.lets_people_in):
            return True
        # What lies above is whoever started sshd, who has no part in other people's logins.
        if process.lets_people_in:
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
    """Again and again, since a process may fork meanwhile. False if some would not die."""
    return wait_until(lambda: not _kill_logins(uid, config))
