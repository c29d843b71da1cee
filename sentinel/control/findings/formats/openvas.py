"""OpenVAS's and Greenbone's XML."""

import re
from xml.etree.ElementTree import Element

from sentinel.control.findings.formats import fields
from sentinel.control.findings.formats.xml_reader import Dialect
from sentinel.control.findings.report import Report
from sentinel.control.findings.values import Finding
from sentinel.model.errors import Invalid

_ALL_ROWS = "export it with rows=-1"
_FULL_PAGE = f"it has as many results as its filter allows; {_ALL_ROWS}"


def _on_result(report: Report, result: Element, ancestors: list[Element]) -> None:
    # A result may quote another, which detected the product.
    if ancestors[-1].tag not in ("results", "get_results_response"):
        return
    if (test := result.find("nvt")) is None:
        raise Invalid("a <result> has no <nvt>, so this is not a report of OpenVAS")
    report.results += 1
    host = fields.host_of(result.findtext("host"), result.findtext("host/hostname"))
    report.cover(host)
    if severity := fields.by_score(result.findtext("severity"), result.findtext("threat")):
        named = (ref.get("id") for ref in test.iter("ref") if ref.get("type", "").lower() == "cve")
        number, _, protocol = result.findtext("port", "").partition("/")
        finding = Finding(
            fields.line(test.get("oid")),
            fields.line(test.findtext("name") or result.findtext("name")),
            severity,
            fields.cves_in(test.get("oid"), test.findtext("cve"), *named),
            fields.port(number, protocol),
        )
        report.add(host, finding)


def _on_ip(report: Report, ip: Element, ancestors: list[Element]) -> None:
    if [each.tag for each in ancestors[-2:]] == ["report", "host"]:
        report.cover(fields.host_of(ip.text))
        ancestors[-1].set("ip", ip.text or "")


def _on_detail(report: Report, detail: Element, ancestors: list[Element]) -> None:
    """Read logins from a host's details, since exports omit a failed login's result by default."""
    login = re.fullmatch("Auth-(?:SSH|SMB|ESXi)-(Success|Failure)", detail.findtext("name", ""))
    if login and (ip := ancestors[-1].get("ip")):
        report.note_login(fields.host_of(ip), worked=login[1] == "Success")


def _is_child_of_report(ancestors: list[Element]) -> bool:
    return ancestors[-1].tag in ("report", "get_results_response")


def _on_scan_start(report: Report, start: Element, ancestors: list[Element]) -> None:
    if _is_child_of_report(ancestors):
        report.note_time(fields.scan_time(start.text))


def _on_scan_status(report: Report, status: Element, ancestors: list[Element]) -> None:
    if _is_child_of_report(ancestors) and status.text and status.text != "Done":
        report.incomplete = f"the scan's status is {fields.line(status.text)}"


def _on_filter_term(report: Report, term: Element, ancestors: list[Element]) -> None:
    levels = re.search(r"\blevels=(\w+)", term.text or "")
    if ancestors[-1].tag == "filters" and levels and not set("hml") <= set(levels[1]):
        report.incomplete = f"its filter has only levels={fields.line(levels[1])}"


def _on_results(report: Report, results: Element, ancestors: list[Element]) -> None:
    if results.get("start", "1") not in ("0", "1"):
        report.incomplete = "it starts after the first result; export it with first=1 rows=-1"
    elif report.results and results.get("max") == str(report.results):
        report.incomplete = _FULL_PAGE


def _on_result_count(report: Report, count: Element, ancestors: list[Element]) -> None:
    """`result_count` follows the results, and says how many the filter matched."""
    text = count.findtext("filtered", "")
    if _is_child_of_report(ancestors) and re.fullmatch("[1-9][0-9]{0,9}", text):
        if int(text) > report.results:
            report.incomplete = f"it has {report.results:,} of {int(text):,} results; {_ALL_ROWS}"
        elif report.incomplete == _FULL_PAGE:
            report.incomplete = ""


DIALECT = Dialect(
    "openvas",
    {
        "result": _on_result,
        "ip": _on_ip,
        "detail": _on_detail,
        "scan_start": _on_scan_start,
        "scan_run_status": _on_scan_status,
        "term": _on_filter_term,
        "results": _on_results,
        "result_count": _on_result_count,
    },
    {
        *("host", "hostname", "port", "nvt", "name", "cve", "refs", "ref", "severity", "threat"),
        "filtered",
    },
)
