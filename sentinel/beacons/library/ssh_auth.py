"""The `ssh_auth` beacon: one event per failed or accepted SSH login."""

from functools import partial
from typing import Any

import msgspec

from sentinel.beacons import sshd, syslog
from sentinel.beacons.library._auth_log import LINE_FIELDS, AuthLog
from sentinel.beacons.sshd import PROGRAMS
from sentinel.model.kinds import PrefixLength
from sentinel.model.network import IPV6_PREFIX, parse_address, source_of
from sentinel.model.units import format_time
from sentinel.plugin.beacons import EventType, Finding, FollowLog, Line, Parser, SyslogEntry, beacon


class Settings(AuthLog, kw_only=True):
    ipv6_prefix: PrefixLength = IPV6_PREFIX


class _Memory(msgspec.Struct):
    connections: sshd.Memory = msgspec.field(default_factory=sshd.Memory)
    #: The message and process of the line before, if it was sshd's.
    previous: tuple[str, str | None] | None = None


class SshAuthParser(Parser):
    """Finds login attempts in sshd's lines, including lines that syslog has abbreviated."""

    def __init__(self, settings: Settings, stored: Any) -> None:
        self._prefix = settings.ipv6_prefix
        self._memory = msgspec.convert(stored or {}, _Memory)

    def memory(self) -> Any:
        return msgspec.to_builtins(self._memory)

    def parse(self, line: Line, now: float) -> list[Finding]:
        entry, memory, count = line.entry or syslog.split(line.text), self._memory, 1
        if not entry.program and (repeat := syslog.LAST_REPEATED.fullmatch(entry.message)):
            count = int(repeat[1])
        elif entry.program in PROGRAMS or not entry.program or is_bare(entry):
            is_whole = entry.program in PROGRAMS or not entry.program
            message = entry.message if is_whole else f"{entry.program}: {entry.message}"
            if repeated := syslog.REPEATED.fullmatch(message):
                count, message = int(repeated[1]), repeated[2]
            memory.previous = (message, entry.pid and f"{entry.host} {entry.pid}")
        else:
            memory.previous = None
        if not memory.previous or not (attempt := sshd.read(memory.connections, *memory.previous)):
            return []
        logged = line.logged or syslog.parse_time(entry.stamp, now)
        address = attempt.address
        source = source_of(parse_address(address), self._prefix) if ":" in address else address
        data = {
            "address": address,
            "source": source,
            "user": attempt.user,
            "port": attempt.port,
            "method": attempt.method,
            "line": line.text,
            "log_time": format_time(logged) if logged else None,
            "read_time": format_time(now),
        }
        return [Finding(attempt.outcome, data, logged)] * min(count, syslog.MAX_REPEATS)


def is_bare(entry: SyslogEntry) -> bool:
    """Whether the line has no prefix, so that sshd's `fatal:` was taken for a program."""
    return entry.program in ("error", "fatal", "PAM", "ssh_dispatch_run_fatal") and not entry.host


_FIELDS = f"address source user port method {LINE_FIELDS}"
_login = partial(EventType, category="login", program="sshd")


@beacon(
    Settings,
    _login("failed", "An SSH login failed.", f"{_FIELDS} ends_in_login", success=False),
    _login("accepted", "An SSH login succeeded.", _FIELDS, success=True),
)
def configure(settings: Settings) -> FollowLog:
    return FollowLog(partial(settings.open, PROGRAMS, None), partial(SshAuthParser, settings))
