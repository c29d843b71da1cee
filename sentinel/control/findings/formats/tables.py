"""Line-based reports: the scanners' CSV, and a plain list of CVEs."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TextIO

from sentinel.control.findings.formats import fields
from sentinel.control.findings.formats.columns import Columns, recognise
from sentinel.control.findings.report import Report
from sentinel.control.findings.values import Finding, Host, Severity
from sentinel.model.errors import Invalid, Place, brief

#: How many lines may come before the header.
_MAX_PREAMBLE = 200
_MAX_HEADER = 1 << 16
#: OpenVAS cuts an export off here by default, and its CSV does not say so.
_OPENVAS_ROWS = 1000
_LIST_HEADINGS = {"cve", "cves", "id", "cve_id", "cve-id", "cveid", "severity", "sep="}


class _Lines(Iterator[str]):
    def __init__(self, text: TextIO) -> None:
        self._text = text
        self.number, self.last = 0, ""
        #: How many characters of the current row have been read.
        self.row_length = 0

    def __next__(self) -> str:
        if not (line := self._text.readline(fields.MAX_VALUE + 1)):
            raise StopIteration
        self.number += 1
        self.last = line
        self.row_length += len(line)
        if self.row_length > fields.MAX_VALUE:
            raise fields.too_long()
        return line


def _read_rows(lines: _Lines, delimiter: str, columns: Columns, report: Report) -> None:
    report.scanner, width = columns.scanner, len(columns.header)
    start = lines.number + 1
    try:
        for row in csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True):
            # Spreadsheets may leave out a row's last, empty cells, but they do end the line.
            if len(row) < width and not lines.last.endswith(("\n", "\r")) and "".join(row).strip():
                message = f"the last row ends after {len(row)} of {width} cells"
                raise Invalid(message, hint=fields.CUT_SHORT)
            if "".join(row[width:]).strip():
                raise Invalid(f"a row has {len(row)} cells, and the header has {width}")
            columns.add_row(row, report)
            start, lines.row_length = lines.number + 1, 0
    except csv.Error as error:
        message = f"is not whole CSV: {error}"
        raise Invalid(message, hint=fields.CUT_SHORT, at=Place("", start)) from None
    except Invalid as error:
        raise error.within(at=Place("", start)) from None
    if columns.scanner == "openvas" and report.results == _OPENVAS_ROWS:
        report.incomplete = (
            f"it has {_OPENVAS_ROWS:,} rows, OpenVAS's limit; export it with rows=-1"
        )


def _read_list(preamble: Iterable[str], lines: _Lines, report: Report, unrated: Severity) -> None:
    report.scanner = "list"
    for number, text in enumerate(chain(preamble, lines), 1):
        lines.row_length = 0
        words = re.findall(r"[^\s,;|\"']+", text.partition("#")[0].lower())
        rated = next((fields.WORDS[word] for word in words if word in fields.WORDS), unrated)
        for word in words:
            if fields.CVE.fullmatch(word):
                (cve,) = fields.cves_in(word)
                report.add(Host(), Finding(cve, cve, rated, [cve]))
            elif word not in fields.WORDS and word not in _LIST_HEADINGS and word not in "-*":
                message = f"{brief(word)} is not a CVE, and no scanner's CSV header was found"
                raise Invalid(message, hint=f"give {fields.FORMATS}", at=Place("", number))
    if not report.hosts():
        raise Invalid("holds no report", hint=f"give {fields.FORMATS}")


def read(text: TextIO, report: Report, unrated: Severity) -> None:
    csv.field_size_limit(fields.MAX_VALUE)
    lines, preamble = _Lines(text), []
    for line in islice(lines, _MAX_PREAMBLE):
        preamble.append(line)
        for delimiter in ",;\t|":
            header = next(csv.reader([line[:_MAX_HEADER]], delimiter=delimiter), [])
            if columns := recognise(header):
                return _read_rows(lines, delimiter, columns, report)
    return _read_list(preamble, lines, report, unrated)
