"""Parses the single values in a report, however a scanner or a spreadsheet wrote them."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from ipaddress import ip_address

from sentinel.control.findings.values import MAX_TEXT, SEVERITIES, Host, Severity
from sentinel.model.errors import Invalid, brief
from sentinel.model.units import parse_instant

FORMATS = "Nessus, Qualys or OpenVAS XML or CSV, Trivy JSON, or a list of CVEs"
CUT_SHORT = "if it was cut short, export or copy it again"
#: The size limit for one cell, tag or string, which a parser must hold in memory.
MAX_VALUE = 16 << 20

#: Word processors turn a hyphen into a dash.
CVE = re.compile(r"CVE[-\u2010-\u2015]([0-9]{4})[-\u2010-\u2015]([0-9]{4,12})(?![0-9])", re.I)
WORDS: dict[str, Severity] = {
    **{each: each for each in SEVERITIES},
    **dict.fromkeys(("none", "log", "informational", "information", "debug"), "info"),
    "moderate": "medium",
}
TENABLE = WORDS | {str(4 - rank): each for rank, each in enumerate(SEVERITIES)}
QUALYS = WORDS | {str(5 - rank): each for rank, each in enumerate(SEVERITIES)}
#: Time formats other than ISO 8601: of .nessus files, Tenable's CSV and Qualys's CSV.
_TIME_FORMS = ("%a %b %d %H:%M:%S %Y", "%b %d, %Y %H:%M:%S", "%m/%d/%Y %H:%M:%S")
_LEAST_SCORES: dict[Severity, float] = {"critical": 9, "high": 7, "medium": 4, "low": 0.1}


def too_long() -> Invalid:
    return Invalid(f"has a value of more than {MAX_VALUE >> 20} MiB")


def line(text: str | None) -> str:
    return " ".join(re.sub(r"[\x00-\x1f]", " ", (text or "")[: 8 * MAX_TEXT]).split())[:MAX_TEXT]


def cves_in(*texts: str | None) -> list[str]:
    return [f"CVE-{year}-{n}" for text in texts if text for year, n in CVE.findall(text)]


def identifier(text: str | None) -> str:
    """An id without the separators and decimals that a spreadsheet adds to a whole number."""
    text = line(text).lstrip("'")
    if found := re.fullmatch(r"(\d+|\d{1,3}(?:[,. '\u2019]\d{3})+)(?:[.,]00?)?", text):
        return re.sub(r"\D", "", found[1])
    return text


def severity(text: str | None, scale: dict[str, Severity]) -> Severity:
    if not (found := scale.get(identifier(text).lower())):
        raise Invalid(f"{brief(text or '')} is not a severity", hint=f"use {', '.join(scale)}")
    return found


def by_score(score: str | None, word: str | None) -> Severity | None:
    """Return a CVSS score's severity, or None if OpenVAS marks it a false positive or an error."""
    if (word := line(word).lower()) in ("false positive", "error"):
        return None
    if not re.fullmatch(r"-?\d+([.,]\d+)?([Ee][-+]?\d+)?", score := line(score).lstrip("'")):
        return severity(word, WORDS)
    if (number := float(score.replace(",", "."))) < 0:
        return None
    return next((each for each, least in _LEAST_SCORES.items() if number >= least), "info")


def scan_time(text: str | None) -> float | None:
    """Parse a date, or return None. A missing zone is harmless: a scanner always uses the same."""
    return _scan_time(text) if (text := line(text)) else None


@lru_cache(maxsize=256)
def _scan_time(text: str) -> float | None:
    with suppress(Invalid):
        return parse_instant(int(text) if re.fullmatch("[0-9]{9,10}", text) else text)
    without_zone = re.sub(r" \(?[A-Z]{2,5}[-+:0-9]*\)?$", "", text)
    for form in _TIME_FORMS:
        with suppress(ValueError):
            return datetime.strptime(without_zone, form).replace(tzinfo=UTC).timestamp()
    return None


def says_no_login(plugin: str, output: str | None) -> bool:
    """Whether Nessus's scan summary (plugin 19506) says that it could not log in to the host."""
    return plugin == "19506" and bool(re.search(r"Credentialed checks\s*:\s*no\b", output or ""))


def port(number: str | None, protocol: str | None) -> str:
    number = identifier(number)
    if not re.fullmatch(r"[1-9][0-9]{0,4}", number):
        return ""
    return f"{number}/{line(protocol)[:20].lower()}".rstrip("/")


def address_in(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        return ""


def host_of(*texts: str | None) -> Host:
    """The first address and the first name among these."""
    return _host_of(tuple(line(unicodedata.normalize("NFKC", each or "")) for each in texts))


@lru_cache(maxsize=64)
def _host_of(texts: tuple[str, ...]) -> Host:
    addresses, names = [], []
    for each in texts:
        text = re.sub(r"^https?://([^/:]+).*", r"\1", each.lower()).lstrip("'").rstrip(".")
        if address := address_in(text):
            addresses.append(address)
        elif text not in ("", "-", "n/a", "null", "no registered hostname"):
            # Windows writes WORKGROUP\NAME.
            names.append(text.rpartition("\\")[2][:MAX_TEXT])
    if not (addresses or any(names)):
        raise Invalid("a finding names no host")
    return Host(*(next(iter(each), "") for each in (addresses, names)))
