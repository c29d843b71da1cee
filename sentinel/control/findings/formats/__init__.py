"""Parsers for scanners' reports. `read_report` detects the format, and reads all or nothing."""

import codecs
import io
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from sentinel.control.findings.formats import nessus, openvas, qualys, tables, trivy, xml_reader
from sentinel.control.findings.formats.fields import FORMATS
from sentinel.control.findings.report import Report
from sentinel.control.findings.values import Severity
from sentinel.model.errors import Invalid, Place, SentinelError

_XML = {
    "NessusClientData_v2": nessus.DIALECT,
    "ASSET_DATA_REPORT": qualys.ASSETS,
    "SCAN": qualys.SCAN,
    "report": openvas.DIALECT,
    "get_reports_response": openvas.DIALECT,
    "get_results_response": openvas.DIALECT,
}


def _read(file: Any, report: Report, unrated: Severity) -> None:
    head = file.peek(4096)[:4096]
    if head.startswith((b"PK\x03\x04", b"%PDF", b"\xd0\xcf\x11\xe0")):
        raise Invalid("is an archive, a workbook or a PDF", hint=f"unpack it, or save {FORMATS}")
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_wide else "utf-8-sig"
    start = head.decode(encoding, "replace").lstrip()
    if start.startswith("<") and not is_wide:
        # XML names its own encoding.
        file.read(head.index(b"<"))
        return xml_reader.read(file, report, _XML)
    # Scanners quote what a host sent, in any encoding. No id or address is other than ASCII.
    text = io.TextIOWrapper(file, encoding, "replace", newline="")
    if start.startswith("<"):
        return xml_reader.read(text, report, _XML)
    if start.startswith(("{", "[")):
        return trivy.read(text, report)
    return tables.read(text, report, unrated)


@contextmanager
def read_report(file: Any, name: str, unrated: Severity = "medium") -> Iterator[Report]:
    """`file` is binary and buffered. `unrated` is the severity of a CVE that comes with none."""
    try:
        with closing(Report()) as report:
            try:
                _read(file, report, unrated)
                report.verify()
            except Invalid as error:
                error.at = Place(name, error.at.line if error.at else 0)
                raise
            yield report
    except sqlite3.OperationalError as error:
        hint = "free some space, or set TMPDIR"
        raise SentinelError(f"no temporary file could hold it: {error}", hint=hint) from None
