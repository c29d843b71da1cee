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


def _result(report: Report, result: Element, above: list[Element]) -> None:
    # A result may quote another, which detected the product.
    if above[-1].tag not in ("results", "get_results_response"):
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


def _scanned(report: Report, ip: Element, above: list[Element]) -> None:
    if [each.tag for each in above[-2:]] == ["report", "host"]:
        report.cover(fields.host_of(ip.text))
        above[-1].set("ip", ip.text or "")


def _detail(report: Report, detail: Element, above: list[Element]) -> None:
    """Note logins from a host's details, since exports omit the result for a failed one
    by default."""
    login = re.fullmatch("Auth-(?:SSH|SMB|ESXi)-(Success|Failure)", detail.findtext("name", ""))
    if login and (ip := above[-1].get("ip")):
        report.note_login(fields.host_of(ip), worked=login[1] == "Success")


def _is_of_report(above: list[Element]) -> bool:
    return above[-1].tag in ("report", "get_results_response")


def _began(report: Report, start: Element, above: list[Element]) -> None:
    if _is_of_report(above):
        report.note_time(fields.scan_time(start.text))


def _status(report: Report, status: Element, above: list[Element]) -> None:
    if _is_of_report(above) and status.text and status.text != "Done":
        report.incomplete = f"the scan's status is {fields.line(status.text)}"


def _filter(report: Report, term: Element, above: list[Element]) -> None:
    levels = re.search(r"\blevels=(\w+)", term.text or "")
    if above[-1].tag == "filters" and levels and not set("hml") <= set(levels[1]):
        report.incomplete = f"its filter has only levels={fields.line(levels[1])}"


def _page(report: Report, results: Element, above: list[Element]) -> None:
    if results.get("start", "1") not in ("0", "1"):
        report.incomplete = "it starts after the first result; export it with first=1 rows=-1"
    elif report.results and results.get("max") == str(report.results):
        report.incomplete = _FULL_PAGE


def _count(report: Report, count: Element, above: list[Element]) -> None:
    """`result_count` follows the results, and says how many the filter matched."""
    if _is_of_report(above) and re.fullmatch(
        "[1-9][0-9]{0,9}", text := count.findtext("filtered", "")
    ):
        if int(text) > report.results:
            report.incomplete = f"it has {report.results:,} of {int(text):,} results; {_ALL_ROWS}"
        elif report.incomplete == _FULL_PAGE:
            report.incomplete = ""


DIALECT = Dialect(
    "openvas",
    {
        "result": _result,
        "ip": _scanned,
        "detail": _detail,
        "scan_start": _began,
        "scan_run_status": _status,
        "term": _filter,
        "results": _page,
        "result_count": _count,
    },
    {
        *("host", "hostname", "port", "nvt", "name", "cve", "refs", "ref", "severity", "threat"),
        "filtered",
    },
)
