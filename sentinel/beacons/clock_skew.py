"""Corrects the times of log lines whose timestamps disagree with this host's clock.

A log may be written in another time zone, or by a program with another clock. A line that is read
just as it is written is new, whatever its timestamp says.
"""

from sentinel.beacons.bounded import drop_oldest
from sentinel.plugin.beacons import FileRead, Finding, Line

#: A timestamp within this many seconds of the clock is left as it is.
SKEW_LIMIT = 300.0
#: Time zones differ by multiples of 15 minutes, and by 26 hours at most.
_ZONE_STEP, _WIDEST_ZONES = 900, 26 * 3600
_ZONE_TOLERANCE = 120
_MAX_LOGS = 1000

#: Lines, each with what was found in it.
Parsed = list[tuple[Line, list[Finding]]]


def _zone_difference(skew: float) -> int:
    """The time zone difference that explains this skew, or 0 if none does."""
    nearest = round(skew / _ZONE_STEP) * _ZONE_STEP
    is_zone = abs(skew - nearest) <= _ZONE_TOLERANCE and abs(nearest) <= _WIDEST_ZONES
    return nearest if is_zone else 0


class SkewCorrector:
    """Shifts the times of findings, and remembers each log's time zone offset."""

    def __init__(self, stored: dict[str, int] | None) -> None:
        #: By log, what to add to its stamps. It is stored, for the backlog after a restart.
        self.zone_offsets = stored or {}

    def correct(self, parsed: Parsed, now: float) -> None:
        """Shift all lines of one read by the same amount, which keeps the time between them."""
        newest: dict[FileRead, float] = {}
        for line, findings in parsed:
            if line.read and (logged := findings[0].logged):
                newest[line.read] = max(logged, newest.get(line.read, logged))
        shifts = {read: self._shift(read, now - logged) for read, logged in newest.items()}
        for line, findings in parsed if any(shifts.values()) else ():
            if line.read and (shift := shifts.get(line.read)):
                findings[:] = [f._replace(logged=f.logged and f.logged + shift) for f in findings]

    def _shift(self, read: FileRead, skew: float) -> float:
        zone = _zone_difference(skew)
        # Before the end, a skew may also be the age of a line in a long batch that was appended.
        if not (read.is_live and (read.reached_end or zone)):
            return self.zone_offsets.get(read.path, 0)
        self.zone_offsets.pop(read.path, None)
        if zone:
            self.zone_offsets[read.path] = zone
            drop_oldest(self.zone_offsets, _MAX_LOGS)
        return skew if abs(skew) > SKEW_LIMIT else 0
