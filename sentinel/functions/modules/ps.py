"""Processes."""

import contextlib
import os
import re
from typing import Annotated, Any

import psutil

from sentinel.core.regexes.regex import InvalidRegex, Regex
from sentinel.functions.modules.process import Pid
from sentinel.host.system.names import UserName, matching
from sentinel.model.errors import Invalid, Refused, SentinelError
from sentinel.model.kinds import Kind, between
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Budget

Signal = Annotated[int, between(0, 64)]
#: An event may not supply a pattern, since one letter would match nearly every process.
Fragment = Annotated[str, matching("pattern", r".+", "give part of a name", "fixed")]
_FACTS = ["pid", "ppid", "name", "exe", "cmdline", "username", "status", "create_time"]


def _own_pids() -> set[int]:
    """Return init, this process and its ancestors, whose command lines may hold the pattern."""
    return {1, os.getpid(), *(parent.pid for parent in psutil.Process().parents())}


def _matching(pattern: str, user: str | None, full: bool, is_regex: bool = False) -> list[Any]:
    try:
        search = Regex(pattern if is_regex else re.escape(pattern)).search
    except InvalidRegex as error:
        raise Invalid(f"the pattern is not a regular expression: {error.cause}") from None
    return [
        process
        for process in psutil.process_iter(["name", "cmdline", "username"])
        if process.pid != os.getpid()
        and user in (None, process.info["username"])
        and search(" ".join(process.info["cmdline"] or ()) if full else process.info["name"] or "")
    ]


def _asks_for_environ(call: Data) -> str:
    asks = "attrs" in call and (not call["attrs"] or "environ" in str(call["attrs"]))
    return "name attrs other than environ, which holds secrets" if asks else ""


@function("reads", example="ps.get_pid_list")
def get_pid_list(ctx: Context) -> list[int]:
    """Return the id of every process."""
    return psutil.pids()


@function("reads", policy_objection=_asks_for_environ, example="ps.proc_info 4242")
def proc_info(
    ctx: Context, pid: Pid, attrs: list[Annotated[str, Kind("text", use="fixed")]] | None = None
) -> Data:
    """Return who runs a process, what it is and when it started; or psutil's `attrs` of it."""
    try:
        return psutil.Process(pid).as_dict(attrs or _FACTS)
    except psutil.NoSuchProcess:
        raise SentinelError(f"there is no process {pid}") from None
    except ValueError as error:
        raise Invalid(str(error), hint=f"the usual are {', '.join(_FACTS)}") from None


@function("reads", example="ps.pgrep sshd")
def pgrep(
    ctx: Context,
    pattern: Fragment,
    user: UserName | None = None,
    full: bool = False,
    pattern_is_regex: bool = False,
) -> list[int] | None:
    """Return the processes with the pattern in their name, or with `full` in their command line."""
    return [process.pid for process in _matching(pattern, user, full, pattern_is_regex)] or None


@function("changes", rule_budget=Budget(actions=50, per=600), example="ps.kill_pid 4242 signal=9")
def kill_pid(ctx: Context, pid: Pid, signal: Signal = 15) -> bool:
    """Send a process a signal, and return whether it was there."""
    # A thread's id would reach its whole process.
    if pid in _own_pids() or ctx.host.exists(f"/proc/self/task/{pid}"):
        raise Refused(f"{pid} is init, Sentinel itself or a process that Sentinel runs under")
    try:
        os.kill(pid, signal)
    except ProcessLookupError:
        return False
    return True


@function("changes", rule_budget=Budget(actions=50, per=600), example="ps.pkill xmrig signal=9")
def pkill(
    ctx: Context,
    pattern: Fragment,
    user: UserName | None = None,
    signal: Signal = 15,
    full: bool = False,
) -> Data | None:
    """Send a signal to what `ps.pgrep` finds, except init and Sentinel itself."""
    killed, own_pids = [], _own_pids()
    for process in _matching(pattern, user, full):
        if process.pid not in own_pids:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal)
                killed.append(process.pid)
    return {"killed": killed} if killed else None


@function("reads", example="ps.virtual_memory")
def virtual_memory(ctx: Context) -> Data:
    """Return the use of memory, in bytes."""
    return psutil.virtual_memory()._asdict()


@function("reads", example="ps.get_users")
def get_users(ctx: Context) -> list[Data]:
    """Return who is logged in, and from where."""
    return [login._asdict() for login in psutil.users()]
