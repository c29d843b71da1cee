"""Locks a local account and ends its logins, but not the services that run as it.

Its password hash is never copied anywhere.
"""

import contextlib
import fcntl
import logging
import os
import posixpath
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sentinel.core.config.settings import MinionConfig
from sentinel.core.files import opened
from sentinel.host.containment.in_place_edit import LineEdit, edit_lines, rewrite
from sentinel.host.containment.reversible import BuiltInAction
from sentinel.host.containment.suspension import wait_until, why_protected
from sentinel.host.pidfd import GONE, ProcessHandle, all_pids, open_process
from sentinel.host.system.accounts import require_account
from sentinel.host.system.names import UserName
from sentinel.host.system.passwords import shadow_entry
from sentinel.host.system.programs import run
from sentinel.host.write_observer import WriteObserver
from sentinel.model.errors import Refused, SentinelError
from sentinel.model.kinds import coerce
from sentinel.model.values import Data

log = logging.getLogger(__name__)

#: An expired account refuses SSH keys too. People use day 0 or 1, so day 2 marks our lock.
_OUR_EXPIRY = 2
_NEARLY_FULL = 1 << 20


def _has_expired(entry: Data) -> bool:
    return bool(0 <= entry["expire"] < time.time() // 86400)


def _fields_to_restore(entry: Data, original: Data) -> tuple[str, int]:
    """Return the password and expiry to put back. One that someone has set meanwhile is kept."""
    password = entry["passwd"]
    # Taking the `!` from an otherwise empty password would let anyone in.
    if not original["locked"] and (password != "!" or original["empty"]):
        password = password.removeprefix("!") if not password.startswith("!!") else password
    return password, original["expire"] if entry["expire"] == _OUR_EXPIRY else entry["expire"]


def _shadow_edit(name: str, password: str, expire: int) -> LineEdit:
    def change(line: bytes) -> bytes:
        if (fields := line.split(b":"))[0] == name.encode():
            fields[1], fields[7] = password.encode(), b"" if expire < 0 else b"%d" % expire
        return b":".join(fields)

    return change


def _write_in_place(change: LineEdit, observer: WriteObserver) -> None:
    """Edit /etc/shadow under usermod's lock, when the disk has no room for usermod's copy."""
    with opened(Path("/etc/.pwd.lock"), os.O_WRONLY | os.O_CREAT) as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with opened(Path("/etc/shadow"), os.O_RDWR) as fd:
            rewrite(fd, change, observer)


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


def _read_processes(uid: int) -> dict[int, _Process]:
    processes = {}
    for pid in all_pids():
        with open_process(pid) as process, contextlib.suppress(*GONE):
            if process:
                is_the_users = int(process.status("Uid")) == uid
                in_login = _login_uid(process) == uid or (is_the_users and process.has_terminal)
                server = posixpath.basename(process.executable()) in _LOGIN_PROGRAMS
                parent, started = process.parent, process.start_ticks
                processes[pid] = _Process(parent, started, is_the_users, in_login, server)
    return processes


def _lineage(pid: int, processes: dict[int, _Process]) -> Iterator[_Process]:
    """Yield a process and its ancestors, with a bound, as reused pids could form a cycle."""
    for _ in processes:
        if pid not in processes:
            return
        yield processes[pid]
        pid = processes[pid].parent


def _in_login(pid: int, processes: dict[int, _Process]) -> bool:
    has_users_process = False
    for process in _lineage(pid, processes):
        has_users_process = has_users_process or process.is_the_users
        if process.in_login or (has_users_process and process.is_login_server):
            return True
        # The ancestors of a login server started that server, and are not part of this login.
        if process.is_login_server:
            break
    return False


def _kill_logins(uid: int, config: MinionConfig) -> int:
    processes, killed = _read_processes(uid), 0
    for pid in (pid for pid in processes if _in_login(pid, processes)):
        with open_process(pid) as process, contextlib.suppress(*GONE):
            is_same = process and process.start_ticks == processes[pid].start_ticks
            if process and is_same and process.states() and not why_protected(process, config):
                process.send(signal.SIGKILL)
                killed += 1
    return killed


def end_logins(uid: int, config: MinionConfig) -> bool:
    """Kill a user's logins repeatedly, since they may fork. Return False if any survives."""
    return wait_until(lambda: not _kill_logins(uid, config))


class AccountLock(BuiltInAction):
    """Locks and expires an account, and ends its logins. The subject is the user's name."""

    kind = "user"
    always_protected = "root, and the minion's own user"
    protected_setting = "protected_users"

    def check_allowed(self, subject: str) -> None:
        uid = require_account(self.host, coerce(subject, UserName)).uid
        if uid in (0, os.getuid()):
            raise Refused(f"{subject} is protected: it has the user id of root or of Sentinel")
        for name in self.config.settings.protected_users:
            if (account := self.host.account(name)) and account.uid == uid:
                hint = f"to allow this, take {name} out of the minion's protected_users"
                raise Refused(f"{subject} is protected", hint=hint)
        if not shadow_entry(self.host, subject):
            raise SentinelError(
                f"{subject} is not in /etc/shadow", hint="lock it in the directory that holds it"
            )

    def read_original(self, subject: str) -> Data:
        entry = shadow_entry(self.host, subject) or {"passwd": "!", "expire": -1}
        password = entry["passwd"]
        return {"locked": password[:1] == "!", "empty": not password, "expire": entry["expire"]}

    def apply(self, subject: str, original: Data) -> None:
        if self.find_drift(subject, original):
            entry = shadow_entry(self.host, subject)
            expire = entry["expire"] if _has_expired(entry) else _OUR_EXPIRY
            locked = _shadow_edit(subject, "!" + entry["passwd"].removeprefix("!"), expire)
            expiry = [] if _has_expired(entry) else [f"--expiredate={expire}"]
            self._usermod(subject, locked, "--lock", *expiry)
        account = self.host.account(subject)
        # A process that will not die is no reason to give up the lock.
        if account and not end_logins(account.uid, self.config):
            log.warning("some of %s's processes were sent SIGKILL, but have yet to end", subject)

    def find_drift(self, subject: str, original: Data) -> str | None:
        entry = shadow_entry(self.host, subject)
        is_unlocked = entry and not (entry["passwd"].startswith("!") and _has_expired(entry))
        return f"{subject} is not locked" if is_unlocked else None

    def undo(self, subject: str, original: Data) -> None:
        if not (entry := shadow_entry(self.host, subject)):
            return
        password, expire = _fields_to_restore(entry, original)
        options = [f"--expiredate={expire}"] if expire != entry["expire"] else []
        if password != entry["passwd"]:
            options += ["--unlock"] if password else ["--password", ""]
        if not options:
            return
        restored = _shadow_edit(subject, password, expire)
        try:
            self._usermod(subject, restored, *options)
        except SentinelError:
            if (disk := os.statvfs("/etc")).f_bavail * disk.f_frsize > _NEARLY_FULL:
                raise
            _write_in_place(restored, self.host.open_observer())
        entry = shadow_entry(self.host, subject)
        if (entry["passwd"], entry["expire"]) != (password, expire):
            raise SentinelError(f"{subject} is still locked")

    def _usermod(self, name: str, expected: LineEdit, *options: str) -> None:
        """Run usermod. The integrity beacon still reports any change but the `expected` one."""
        contents = {
            "/etc/shadow": edit_lines(Path("/etc/shadow").read_bytes(), expected),
            # usermod writes this one anew, with the same content.
            "/etc/passwd": Path("/etc/passwd").read_bytes(),
        }
        with self.host.open_observer().editing(contents):
            run(self.host, "usermod", *options, "--", name, timeout=30)
