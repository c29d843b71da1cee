"""The `sshd_log` beacon: an event for every message of sshd's, which Sigma's rules search."""

from functools import partial

from sentinel.beacons import syslog
from sentinel.beacons.library.ssh_auth import Settings, SshAuthParser, is_bare
from sentinel.beacons.sshd import PROGRAMS
from sentinel.plugin.beacons import EventType, Finding, FollowLog, Line, beacon


class _Parser(SshAuthParser):
    def parse(self, line: Line, now: float) -> list[Finding]:
        entry, attempts = line.entry or syslog.split(line.text), super().parse(line, now)
        if entry.program and entry.program not in PROGRAMS and not is_bare(entry):
            return []
        login = attempts[0].data if attempts else {}
        data = {
            "message": line.text if is_bare(entry) else entry.message,
            "line": line.text,
            **{key: login.get(key) for key in ("address", "source", "user")},
        }
        logged = line.logged or syslog.parse_time(entry.stamp, now)
        return [Finding("message", data, logged)] * max(len(attempts), 1)


@beacon(
    Settings,
    EventType("message", "sshd logged a message.", "message line address source user unconfirmed"),
)
def configure(settings: Settings) -> FollowLog:
    return FollowLog(partial(settings.open, PROGRAMS, None), partial(_Parser, settings))
