"""Nessus's and Tenable's .nessus files."""

from xml.etree.ElementTree import Element

from sentinel.control.findings.formats import fields
from sentinel.control.findings.formats.xml_reader import Dialect, nearest
from sentinel.control.findings.report import Report
from sentinel.control.findings.values import Finding, Host


def _tags(host: Element) -> dict[str | None, str]:
    return {tag.get("name"): tag.text or "" for tag in host.iterfind("HostProperties/tag")}


def _host(element: Element) -> Host:
    tags = _tags(element)
    names = (tags.get("host-fqdn"), element.get("name"), tags.get("hostname"))
    return fields.host_of(tags.get("host-ip"), *names, tags.get("netbios-name"))


def _on_item(report: Report, item: Element, ancestors: list[Element]) -> None:
    # Compliance checks all share one plugin.
    title = next((each.text for each in item.iter("cm:compliance-check-name")), None)
    finding = Finding(
        fields.line(f"{item.get('pluginID', '')} {title or ''}"),
        fields.line(title or item.get("pluginName") or item.findtext("plugin_name")),
        fields.severity(item.get("severity") or item.findtext("risk_factor"), fields.TENABLE),
        fields.cves_in(*(cve.text for cve in item.iterfind("cve"))),
        fields.port(item.get("port"), item.get("protocol")),
    )
    report.add(_host(nearest(ancestors, "ReportHost")), finding)


def _on_output(report: Report, output: Element, ancestors: list[Element]) -> None:
    if fields.says_no_login(ancestors[-1].get("pluginID", ""), output.text):
        report.limit_depth(_host(nearest(ancestors, "ReportHost")), "remote")


def _on_host(report: Report, element: Element, ancestors: list[Element]) -> None:
    host, tags = _host(element), _tags(element)
    report.cover(host)
    began, ended = (
        tags.get(f"{name}_TIMESTAMP") or tags.get(name) for name in ("HOST_START", "HOST_END")
    )
    report.note_time(fields.scan_time(ended or began), host)
    if tags.get("Credentialed_Scan", "").lower() == "false":
        report.limit_depth(host, "remote")
    if began and not ended:
        report.limit_depth(host, "partial")


DIALECT = Dialect(
    "tenable",
    {"ReportItem": _on_item, "plugin_output": _on_output, "ReportHost": _on_host},
    {"HostProperties", "tag", "cve", "plugin_name", "risk_factor", "cm:compliance-check-name"},
)
