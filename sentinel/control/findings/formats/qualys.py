"""Qualys's XML: reports by asset, and the results of one scan."""

from xml.etree.ElementTree import Element

from sentinel.control.findings.formats import fields
from sentinel.control.findings.formats.xml_reader import Dialect, nearest
from sentinel.control.findings.report import Report
from sentinel.control.findings.values import Finding, Host

_CVES = ("CVE_ID_LIST", "CVE_ID", "ID")


def _cves(element: Element) -> list[str]:
    listed = (each.text for each in element.iterfind("/".join(_CVES)))
    return fields.cves_in(element.get("cveid"), *listed)


def _asset(host: Element) -> Host:
    return fields.host_of(*map(host.findtext, ("IP", "IPV6", "DNS", "NETBIOS")))


def _scanned_asset(report: Report, host: Element, above: list[Element]) -> None:
    if above[-1].tag == "HOST_LIST":
        report.cover(_asset(host))


def _detection(report: Report, found: Element, above: list[Element]) -> None:
    if fields.line(found.findtext("VULN_STATUS")).lower() != "fixed":
        port = fields.port(found.findtext("PORT"), found.findtext("PROTOCOL"))
        finding = Finding(fields.line(found.findtext("QID")), "", "info", [], port)
        # "Information gathered" has levels too, but is no weakness.
        report.add(_asset(nearest(above, "HOST")), finding, is_rated=found.findtext("TYPE") == "Ig")


def _details(report: Report, details: Element, above: list[Element]) -> None:
    check, title = (fields.line(details.findtext(tag)) for tag in ("QID", "TITLE"))
    severity = fields.severity(details.findtext("SEVERITY"), fields.QUALYS)
    report.define(Finding(check, title, severity, _cves(details)))


def _generated(report: Report, when: Element, above: list[Element]) -> None:
    report.note_time(fields.scan_time(when.text))


ASSETS = Dialect(
    "qualys",
    {
        "HOST": _scanned_asset,
        "VULN_INFO": _detection,
        "VULN_DETAILS": _details,
        "GENERATION_DATETIME": _generated,
    },
    {
        *("IP", "IPV6", "DNS", "NETBIOS"),
        *("QID", "TYPE", "PORT", "PROTOCOL", "VULN_STATUS", "TITLE", "SEVERITY", *_CVES),
    },
)


def _target(ip: Element) -> Host:
    return fields.host_of(ip.get("value"), ip.get("name"))


def _scanned_target(report: Report, ip: Element, above: list[Element]) -> None:
    report.cover(_target(ip))


def _result(report: Report, result: Element, above: list[Element]) -> None:
    is_weakness, category = result.tag in ("VULN", "PRACTICE"), nearest(above, "CAT")
    finding = Finding(
        fields.line(result.get("number")),
        fields.line(result.findtext("TITLE")),
        fields.severity(result.get("severity"), fields.QUALYS) if is_weakness else "info",
        _cves(result),
        fields.port(category.get("port"), category.get("protocol")),
    )
    report.add(_target(nearest(above, "IP")), finding)


def _header(report: Report, key: Element, above: list[Element]) -> None:
    if key.get("value") == "DATE":
        report.note_time(fields.scan_time(key.text))
    elif key.get("value") == "STATUS" and (status := fields.line(key.text)).upper() != "FINISHED":
        report.incomplete = f"the scan's status is {status}"


SCAN = Dialect(
    "qualys",
    {
        "IP": _scanned_target,
        "KEY": _header,
        **dict.fromkeys(("VULN", "PRACTICE", "INFO", "SERVICE"), _result),
    },
    {"CAT", "TITLE", *_CVES},
)
