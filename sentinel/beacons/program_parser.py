"""The base of the parsers that read one program's messages from a log that others share."""

import msgspec

from sentinel.beacons import envelope
from sentinel.beacons.parse_rate import ParseRate
from sentinel.beacons.timestamps import parse_time
from sentinel.model.units import format_time
from sentinel.model.values import Data
from sentinel.plugin.beacons import Line, Parser, SyslogEntry


class ProgramParser(Parser):
    """Opens each line's envelope, and expands the repeats that a syslog daemon has abbreviated."""

    #: The beacon's name, and the names under which its program logs.
    name: str
    programs: tuple[str, ...]

    def __init__(self, previous: tuple[str, str | None] | None) -> None:
        #: The message and the process of the line before, if it was the program's.
        self.previous = previous
        self._rate = ParseRate()

    def own_entry(self, entry: SyslogEntry) -> SyslogEntry | None:
        """The entry, if the program wrote it. `sshd-session.pam` is a build of sshd-session."""
        return entry if str(entry.program).partition(".")[0] in self.programs else None

    def open(self, line: Line) -> tuple[SyslogEntry, int]:
        """Return the line's entry and how often it counts, and set `previous` to its message."""
        entry, count = line.entry or envelope.split(line.text), 1
        if not entry.program and (repeat := envelope.LAST_REPEATED.fullmatch(entry.message)):
            count = int(repeat[1])
        elif own := entry if entry.program in self.programs else self.own_entry(entry):
            if "repeated" in own.message and (repeated := envelope.REPEATED.fullmatch(own.message)):
                count, own = int(repeated[1]), msgspec.structs.replace(own, message=repeated[2])
            self.previous = own.message, own.pid and f"{own.host} {own.pid}"
        else:
            self.previous = None
        if entry.program or not self._has_unknown_envelope(entry.message):
            self._rate.note_success(line)
        else:
            self._rate.note_failure(line)
        return entry, min(count, envelope.MAX_REPEATS)

    def _has_unknown_envelope(self, message: str) -> bool:
        """Whether a line that names no program has something before its message."""
        start = message.lstrip()[:200]
        has_name = any(f"{name}[" in start or f"{name}:" in start for name in self.programs)
        return bool(start) and (not start[0].isalpha() or has_name or "\0" in start)

    def problem(self) -> str | None:
        return self._rate.problem(self.name)

    @property
    def unparsed(self) -> int:
        return self._rate.failures


def logged_at(line: Line, stamp: str | None, now: float) -> float | None:
    return line.logged or parse_time(stamp, now)


def line_fields(line: Line, logged: float | None, now: float) -> Data:
    """The fields that every event of a login has."""
    log_time = format_time(logged) if logged else None
    return {"line": line.text, "log_time": log_time, "read_time": format_time(now)}
