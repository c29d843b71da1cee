"""What each scanner calls its CSV columns, and what a row of them means."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sentinel.control.findings.formats import fields
from sentinel.control.findings.report import Report
from sentinel.control.findings.values import Finding, Severity
from sentinel.model.errors import Invalid

_COMMON = {"port": "port", "protocol": "protocol portprotocol"}
#: Headings in lower case, with only their letters and digits. Earlier ones are preferred.
_HEADINGS = {
    "tenable": {
        "check": "pluginid plugin definitionid",
        "host": "ipaddress assetdisplayipv4address fqdn dnsname assetdisplayfqdn host "
        "assethostname assetname netbiosname netbios assetdisplayipv6address",
        "title": "pluginname name definitionname",
        "severity": "risk severity definitionseverity riskfactor",
        "cves": "cve cves definitioncve",
        "state": "vulnerabilitystate state",
        "output": "pluginoutput plugintext output",
        "time": "lastobserved lastseen lastfound hostend lastfixed",
    },
    "qualys": {
        "check": "qid",
        "host": "ip ipv4 assetipv4 dns hostname fqdn assetname netbios ipv6",
        "title": "title vulntitle",
        "severity": "qseverity severity",
        "cves": "cveid cve",
        "state": "vulnstatus status",
        "type": "type",
        "reached": "ipstatus",
        "time": "lastdetected datelastfixed",
    },
    "openvas": {
        "check": "nvtoid",
        "host": "ip hostname",
        "title": "nvtname",
        "severity": "severity",
        "score": "cvss",
        "cves": "cves",
        "time": "timestamp",
    },
}


def _normalise_heading(cell: str) -> str:
    return re.sub(r"[^a-z0-9]", "", cell.lower())


class Columns(NamedTuple):
    """Where each value stands in one scanner's CSV."""

    scanner: str
    header: Sequence[str]
    indexes: Mapping[str, list[int]]

    def _cells(self, row: Sequence[str], field: str) -> list[str]:
        cells = (row[index].strip() for index in self.indexes.get(field, ()) if index < len(row))
        return [cell for cell in cells if cell]

    def _first_cell(self, row: Sequence[str], field: str) -> str:
        return next(iter(self._cells(row, field)), "")

    def _severity(self, row: Sequence[str]) -> Severity | None:
        word = self._first_cell(row, "severity")
        if self.scanner == "openvas":
            return fields.by_score(self._first_cell(row, "score"), word)
        if self._first_cell(row, "type").lower() in ("ig", "info", "information gathered"):
            return "info"
        return fields.severity(word, fields.QUALYS if self.scanner == "qualys" else fields.TENABLE)

    def add_row(self, row: Sequence[str], report: Report) -> None:
        hosts = self._cells(row, "host")
        check = fields.identifier(self._first_cell(row, "check"))
        title = self._first_cell(row, "title")
        if not (title or self._first_cell(row, "severity") or (hosts and check)):
            # A blank row, a total, or a remark on hosts, which may not have been reached.
            if hosts and self._first_cell(row, "reached").lower().startswith("host scanned"):
                report.cover(fields.host_of(*hosts))
            return
        if _normalise_heading(check) == _normalise_heading(self.header[self.indexes["check"][0]]):
            return  # Exports that were joined repeat the header.
        report.cover(host := fields.host_of(*hosts))
        report.results += 1
        if fields.says_no_login(check, self._first_cell(row, "output")):
            report.limit_depth(host, "remote")
        for text in self._cells(row, "time"):
            report.note_time(fields.scan_time(text))
        if self._first_cell(row, "state").lower() != "fixed" and (severity := self._severity(row)):
            cves = fields.cves_in(check, *self._cells(row, "cves"))
            port = fields.port(self._first_cell(row, "port"), self._first_cell(row, "protocol"))
            title = fields.line(title)
            report.add(host, Finding(check or title, title, severity, cves, port))


def recognise(header: Sequence[str]) -> Columns | None:
    normalised = list(map(_normalise_heading, header))
    for scanner, headings in _HEADINGS.items():
        indexes = {
            field: [normalised.index(name) for name in names.split() if name in normalised]
            for field, names in (_COMMON | headings).items()
        }
        if indexes["check"] and len(header) > 1:
            for needed in ("host", "severity"):
                if not indexes[needed]:
                    hint = "export it again with that column"
                    raise Invalid(f"this {scanner} export has no {needed} column", hint=hint)
            return Columns(scanner, header, indexes)
    return None
