"""Reads the timestamps that syslog daemons and servers put in their logs."""

import re
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache

#: Each month's names and abbreviations in common locales. A longer word is known by its start.
_MONTH_NAMES = (
    "jan jän ene gen sty led oca tammi ian янв січ",
    "feb fév fev lut úno şub helmi фев лют",
    "mar mär mrz mrt már bře maalis мар бер",  # noqa: RUF001
    "apr avr abr ápr kwi dub nis huhti апр кві",
    "may mai maj mag mei máj kvě touko мая май тра",
    "jun juin giu jún cze čen čvn haz kesä iun июн чер",
    "jul juil lug júl lip čec čvc tem heinä iul июл лип",
    "aug aoû ago sie srp ağu elo авг сер",  # noqa: RUF001
    "sep set sze wrz zář eyl syys сен вер",
    "oct okt ott out paź říj eki loka окт жов",
    "nov lis kas marras noi ноя лис",
    "dec dez déc dic des gru pro ara joulu дек гру",  # noqa: RUF001
)
_MONTHS = {name: number for number, row in enumerate(_MONTH_NAMES, 1) for name in row.split()}
_MONTHS |= {f"{number}{sign}": number for number in range(1, 13) for sign in "月월"}

_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d{1,12})?"
_OFFSET = r"[+-]\d\d(?::?\d\d)?"
_WORD = r"[^\W\d_]{2,12}\.?"
_MONTH = rf"(?:{_WORD}|\d\d?[月월])"
_YEAR_FIRST = rf"\d{{4}}[-/]\d\d[-/]\d\d(?:[T_]| {{1,2}}){_CLOCK}"
_ZONE = rf"(?:Z| ?{_OFFSET}| UTC| GMT)"
#: Any timestamp that can start a line, as a regular expression with no groups.
STAMP = (
    rf"(?:{_YEAR_FIRST}{_ZONE}?"
    rf"|(?:{_WORD},? )??{_MONTH} {{1,2}}\d\d?(?: \d{{4}})? {_CLOCK}(?: \d{{4}}(?!\S))?"
    rf"|{_WORD} {_YEAR_FIRST}(?: [A-Z]{{2,5}}| {_OFFSET})"
    rf"|\d\d?\.?[ /-]{_MONTH}(?:[ /-]\d{{4}})?[ :]{_CLOCK}{_ZONE}?"
    r"|\d{10}(?:\.\d{1,9})?|@4[0-9a-f]{23})"
)

_FIND_CLOCK = re.compile(r"(\d\d?):(\d\d):([0-5]\d(?:[.,]\d{1,12})?)(?![:\d])", re.ASCII)
_DATES = (
    re.compile(rf"(?:{_WORD} )?(?P<year>\d{{4}})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T_]?"),
    re.compile(rf"(?:{_WORD},? )?(?P<month>{_MONTH}) {{1,2}}(?P<day>\d\d?)(?: (?P<year>\d{{4}}))?"),
    re.compile(rf"(?P<day>\d\d?)\.?[ /-](?P<month>{_MONTH})(?:[ /-](?P<year>\d{{4}}):?)?"),
    re.compile(r"(?P<year>\d\d)(?P<month>\d\d)(?P<day>\d\d)"),
)
_AFTER_CLOCK = re.compile(r" ?(?:(Z|UTC|GMT)|([+-])(\d\d):?(\d\d)?|[A-Z]{2,5})?(?: ?(\d{4}))?")
_UNIX_TIME = re.compile(r"\d{10}(?:\.\d{1,9})?", re.ASCII)
_LONGEST_STAMP = 64
#: TAI64 counts from 2^62, and daemontools adds the 10 s by which TAI led UTC in 1972.
_TAI64_EPOCH = (1 << 62) + 10


def parse_time(stamp: str | None, now: float) -> float | None:
    """Convert a timestamp to Unix seconds. The default is local time, and the nearest year."""
    if not stamp or len(stamp) > _LONGEST_STAMP:
        return None
    if clock := _FIND_CLOCK.search(stamp):
        # Reading the date is slow, so it is done once for each minute.
        before, after = stamp[: clock.start()], stamp[clock.end() :]
        start = _start_of_minute(before, clock[1], clock[2], after, int(now // 3600))
        return None if start is None else round(start + _seconds(clock[3]), 6)
    if re.fullmatch("@4[0-9a-f]{23}", stamp):
        return min(int(stamp[1:17], 16) - _TAI64_EPOCH + int(stamp[17:], 16) / 1e9, 2e11)
    return float(stamp) if _UNIX_TIME.fullmatch(stamp) else None


def _seconds(text: str) -> float:
    return float(text[:9].replace(",", "."))


def _month_number(name: str) -> int | None:
    word = name.lower().rstrip(".")
    starts = (word[:length] for length in range(len(word), 1, -1))
    return int(word) if word.isdecimal() else next(filter(None, map(_MONTHS.get, starts)), None)


@lru_cache(maxsize=256)
def _start_of_minute(before: str, hour: str, minute: str, after: str, now: int) -> float | None:
    """`before` and `after` are the text around the time of day. `now` is in hours."""
    date = next(filter(None, (each.fullmatch(before.strip()) for each in _DATES)), None)
    if not (date and (ending := _AFTER_CLOCK.fullmatch(after))):
        return None
    is_utc, sign, zone_hours, zone_minutes, late_year = ending.groups()
    month, written_year = _month_number(date["month"]), date["year"] or late_year

    def in_year(year: int) -> float | None:
        try:
            offset = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))
            zone = timezone(-offset if sign == "-" else offset) if sign else UTC if is_utc else None
            day = datetime(year, month or 0, int(date["day"]), int(hour), int(minute), tzinfo=zone)
            return seconds if 0 <= (seconds := day.timestamp()) < 2e11 else None
        except (ValueError, OverflowError):
            return None

    if written_year:
        return in_year(int(written_year) + (2000 if len(written_year) == 2 else 0))
    this_year = datetime.fromtimestamp(now * 3600).year
    # Four years back reaches the last 29 February.
    for years in (range(this_year - 1, this_year + 2), range(this_year - 4, this_year - 1)):
        if found := list(filter(None, map(in_year, years))):
            return min(found, key=lambda seconds: abs(seconds - now * 3600))
    return None
