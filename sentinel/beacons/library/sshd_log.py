"""The `sshd_log` beacon: an event for every message of sshd's, which Sigma's rules search."""

from functools import partial

from sentinel.beacons import envelope
from sentinel.beacons.library.ssh_auth import Settings, SshAuthParser
from sentinel.beacons.program_parser import logged_at
from sentinel.beacons.sshd import PROGRAMS
from sentinel.plugin.beacons import EventType, Finding, FollowLog, Line, beacon


class _Parser(SshAuthParser):
    def parse(self, line: Line, now: float) -> list[Finding]:
        attempts = super().parse(line, now)
        if not (entry := self.own_entry(line.entry or envelope.split(line.text))):
            return []
        login = attempts[0].data if attempts else {}
        data = {
            "message": entry.message,
            "line": line.text,
            **{key: login.get(key) for key in ("address", "source", "user")},
        }
        logged = logged_at(line, entry.stamp, now)
        return [Finding("message", data, logged)] * max(len(attempts), 1)


@beacon(
    Settings,
    EventType("message", "sshd logged a message.", "message line address source user unconfirmed"),
)
def configure(settings: Settings) -> FollowLog:
    return settings.follow(PROGRAMS, partial(_Parser, settings))
