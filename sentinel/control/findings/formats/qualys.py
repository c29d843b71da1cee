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


def _on_host(report: Report, host: Element, ancestors: list[Element]) -> None:
    if ancestors[-1].tag == "HOST_LIST":
        report.cover(_asset(host))


def _on_detection(report: Report, detection: Element, ancestors: list[Element]) -> None:
    if fields.line(detection.findtext("VULN_STATUS")).lower() != "fixed":
        port = fields.port(detection.findtext("PORT"), detection.findtext("PROTOCOL"))
        finding = Finding(fields.line(detection.findtext("QID")), "", "info", [], port)
        # "Information gathered" has levels too, but is no weakness.
        is_information = detection.findtext("TYPE") == "Ig"
        report.add(_asset(nearest(ancestors, "HOST")), finding, is_rated=is_information)


def _on_details(report: Report, details: Element, ancestors: list[Element]) -> None:
    check, title = (fields.line(details.findtext(tag)) for tag in ("QID", "TITLE"))
    severity = fields.severity(details.findtext("SEVERITY"), fields.QUALYS)
    report.define(Finding(check, title, severity, _cves(details)))


def _on_generation_time(report: Report, when: Element, ancestors: list[Element]) -> None:
    report.note_time(fields.scan_time(when.text))


ASSETS = Dialect(
    "qualys",
    {
        "HOST": _on_host,
        "VULN_INFO": _on_detection,
        "VULN_DETAILS": _on_details,
        "GENERATION_DATETIME": _on_generation_time,
    },
    {
        *("IP", "IPV6", "DNS", "NETBIOS"),
        *("QID", "TYPE", "PORT", "PROTOCOL", "VULN_STATUS", "TITLE", "SEVERITY", *_CVES),
    },
)


def _target(ip: Element) -> Host:
    return fields.host_of(ip.get("value"), ip.get("name"))


def _on_ip(report: Report, ip: Element, ancestors: list[Element]) -> None:
    report.cover(_target(ip))


def _on_result(report: Report, result: Element, ancestors: list[Element]) -> None:
    is_weakness, category = result.tag in ("VULN", "PRACTICE"), nearest(ancestors, "CAT")
    finding = Finding(
        fields.line(result.get("number")),
        fields.line(result.findtext("TITLE")),
        fields.severity(result.get("severity"), fields.QUALYS) if is_weakness else "info",
        _cves(result),
        fields.port(category.get("port"), category.get("protocol")),
    )
    report.add(_target(nearest(ancestors, "IP")), finding)


def _on_header_key(report: Report, key: Element, ancestors: list[Element]) -> None:
    if key.get("value") == "DATE":
        report.note_time(fields.scan_time(key.text))
    elif key.get("value") == "STATUS" and (status := fields.line(key.text)).upper() != "FINISHED":
        report.incomplete = f"the scan's status is {status}"


SCAN = Dialect(
    "qualys",
    {
        "IP": _on_ip,
        "KEY": _on_header_key,
        **dict.fromkeys(("VULN", "PRACTICE", "INFO", "SERVICE"), _on_result),
    },
    {"CAT", "TITLE", *_CVES},
)
