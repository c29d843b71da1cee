"""Splits a log line into its time, host, program and message, in the formats found in the wild."""

import re
from datetime import datetime
from functools import lru_cache

from sentinel.plugin.beacons import SyslogEntry

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_ISO = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_YEARLESS = rf"(?:{'|'.join(_MONTHS)}) +\d\d? {_CLOCK}"
_SECONDS = re.compile(r"[0-5]\d(?:[.,]\d+)?", re.ASCII)

# Both are anchored, so text later in the line can't pose as a prefix.
_CLASSIC = re.compile(
    rf"(?:<\d{{1,3}}>)?(?:({_YEARLESS}|{_ISO}) +)?"
    r"(?:(?:(\S*[^\s:]) +)?(?:[a-z0-9]+\.[a-z]+ )?([^\s:\[]+)(?:\[(\d+)\])?: "
    r"(?:\[ID \d+ \w+\.\w+\] )?)?",
    re.ASCII,
)
_RFC_5424 = re.compile(
    r'<\d{1,3}>1 (\S+) (\S+) (\S+) (\S+) \S+ (?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+) \ufeff?',
    re.ASCII,
)

#: How syslog daemons abbreviate a repeated message, and the most repeats that are counted.
REPEATED = re.compile(r"message repeated ([0-9]{1,9}) times: \[ ?(.*?) ?\]", re.DOTALL)
LAST_REPEATED = re.compile(r"(?:\S+ )?(?:--- )?last message repeated ([0-9]{1,9}) times?(?: ---)?")
MAX_REPEATS = 1000


def split(line: str) -> SyslogEntry:
    found = (line.startswith("<") and _RFC_5424.match(line)) or _CLASSIC.match(line)
    assert found, "every part of the classic prefix is optional"
    stamp, host, program, pid = found.groups()
    if program and "/" in program:
        program = program.rpartition("/")[2]
    return SyslogEntry(line[found.end() :], program, host, None if pid == "-" else pid, stamp)


def without_repeats(message: str) -> str:
    """The message as its program wrote it."""
    return repeated[2] if (repeated := REPEATED.fullmatch(message)) else message


def parse_time(stamp: str | None, now: float) -> float | None:
    """Convert a timestamp to Unix seconds. The default is local time, and the nearest year."""
    if not stamp:
        return None
    if stamp[0].isdigit():
        return _parse_iso(stamp)
    # Finding the year is slow, so it is done once for each minute.
    minute, _, seconds = stamp.rpartition(":")
    start = _in_nearest_year(f"{minute}:00", int(now // 3600))
    if start is None or not _SECONDS.fullmatch(seconds):
        return None
    return start + float(seconds.replace(",", "."))


def _parse_iso(stamp: str) -> float | None:
    try:
        seconds = datetime.fromisoformat(stamp).timestamp()
    except (ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < 2e11 else None


@lru_cache(maxsize=256)
def _in_nearest_year(stamp: str, hour: int) -> float | None:
    if not re.fullmatch(_YEARLESS, stamp, re.ASCII):
        return None
    month, day, clock = stamp.split()
    now = hour * 3600
    this_year = datetime.fromtimestamp(now).year
    after_year = f"-{_MONTHS.index(month) + 1:02}-{day:0>2}T{clock}"
    # Four years back reaches the last 29 February.
    for years in ((this_year - 1, this_year, this_year + 1), range(this_year - 4, this_year - 1)):
        if found := [seconds for year in years if (seconds := _parse_iso(f"{year}{after_year}"))]:
            return min(found, key=lambda seconds: abs(seconds - now))
    return None
