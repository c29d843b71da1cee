"""Trivy's JSON: of one artifact, of a cluster, and the bare list of early versions."""

from typing import TextIO

import ijson

from sentinel.control.findings.formats import fields
from sentinel.control.findings.report import Report
from sentinel.control.findings.values import Finding, Host
from sentinel.model.errors import Invalid

_FINDINGS = "Results.item.Vulnerabilities.item"
_RESOURCES = ("Resources.item", "Vulnerabilities.item", "Findings.item")
_TOP_LEVEL_KEYS = ("ArtifactName", "ArtifactType", "SchemaVersion", "ClusterName", "CreatedAt")
_WANTED_KEYS = (
    *("VulnerabilityID", "PkgName", "Title", "Severity", "Status"),
    *("Namespace", "Kind", "Name", "Target"),
)
_MAX_PATH = 2000
#: Findings go here until their subject is known, whose name may come after them.
_UNNAMED = Host(artifact="\0")


class _LimitedByteReader:
    def __init__(self, text: TextIO) -> None:
        self._text = text
        self.bytes_since_event = 0

    def read(self, size: int) -> bytes:
        self.bytes_since_event += size
        if self.bytes_since_event > fields.MAX_VALUE:
            raise fields.too_long()
        return self._text.read(size).encode()


def _add(report: Report, values: dict[str, str]) -> None:
    if not (check := values.get("VulnerabilityID") or values.get("Title")):
        raise Invalid("a vulnerability has no VulnerabilityID")
    if values.get("Status") != "not_affected":
        severity = fields.severity(values.get("Severity"), fields.WORDS | {"unknown": "info"})
        title, package = values.get("Title", ""), values.get("PkgName", "")
        report.add(_UNNAMED, Finding(check, title, severity, fields.cves_in(check), "", package))


def _subject(top: dict[str, str]) -> Host:
    name = top.get("ArtifactName", "")
    # A scan of / is named after the host.
    is_machine = top.get("ArtifactType") == "filesystem" and "/" not in name and name.strip(".")
    return Host(name=name.lower()) if is_machine else Host(artifact=name)


def read(text: TextIO, report: Report) -> None:
    report.scanner = "trivy"
    source, top, is_early_format = _LimitedByteReader(text), dict[str, str](), False
    objects: list[dict[str, str]] = []
    try:
        for path, event, value in ijson.parse(source):
            source.bytes_since_event = 0
            if len(path) > _MAX_PATH:
                raise Invalid("is nested too deeply")
            if path in _TOP_LEVEL_KEYS:
                top[path] = fields.line(str(value or ""))
            if event == "start_map":
                objects.append({})
            elif event == "string" and objects and (key := path.rpartition(".")[2]) in _WANTED_KEYS:
                objects[-1][key] = fields.line(value)
            elif event == "end_map":
                values = objects.pop()
                if path.endswith(_FINDINGS) or path == "item.Vulnerabilities.item":
                    _add(report, values)
                elif path in _RESOURCES:
                    parts = filter(None, map(values.get, ("Namespace", "Kind", "Name")))
                    report.rename(_UNNAMED, Host(artifact=fields.line("/".join(parts))))
                elif path == "item" and "Target" in values:
                    report.rename(_UNNAMED, Host(artifact=values["Target"]))
                    is_early_format = True
    except (ijson.JSONError, UnicodeDecodeError) as error:
        reason = fields.line(str(error).partition("\n")[0])
        raise Invalid(f"is not whole JSON: {reason}", hint=fields.CUT_SHORT) from None
    report.note_time(fields.scan_time(top.get("CreatedAt")))
    if "SchemaVersion" in top or "ArtifactName" in top:
        report.rename(_UNNAMED, _subject(top))
    elif not (is_early_format or "ClusterName" in top) or _UNNAMED in report.hosts():
        raise Invalid("is JSON, but not a report of Trivy", hint="use `trivy --format json`")
