"""A finding is fixed only by a later scan that could have found it."""

import io
import itertools
import json
from collections import Counter

import pytest

from sentinel.control.findings import finding_store, imports
from sentinel.control.findings.formats import read_report
from sentinel.control.findings.host_matching import HostDirectory
from sentinel.model.names import new_id


def load(store, text, source="scans"):
    key = new_id()
    with read_report(io.BufferedReader(io.BytesIO(text.encode())), "scan") as report:
        pages = list(report.pages())
    with store.transaction() as tx:
        for number, page in enumerate(pages):
            imports.stage(tx, key, number, page)
        imports.seal(tx, key, len(pages), imports.Progress("root", source, False, None))
    while not (outcome := imports.outcome(store, key)):
        imports.advance(store, HostDirectory([]), {})
    return Counter({key: value for key, value in outcome.items() if isinstance(value, int)})


def still_open(store, source="scans"):
    return sorted(
        each.test for each in finding_store.select(store, "fixed IS NULL AND source = ?", source)
    )


def nessus(day, *plugins, login=None, finished=True):
    tags = {"host-ip": "192.0.2.1", "HOST_START": f"Mon Jun {day} 10:00:00 2024"}
    tags |= {"HOST_END": f"Mon Jun {day} 10:30:00 2024"} if finished else {}
    tags |= {"Credentialed_Scan": login} if login else {}
    properties = "".join(f'<tag name="{name}">{value}</tag>' for name, value in tags.items())
    items = "".join(f'<ReportItem severity="3" pluginID="{n}" pluginName="p"/>' for n in plugins)
    host = f'<ReportHost name="192.0.2.1"><HostProperties>{properties}</HostProperties>{items}'
    return f"<NessusClientData_v2><Report>{host}</ReportHost></Report></NessusClientData_v2>"


def openvas(day, *checks, start=1, rows=-1, filtered=None, status="Done", levels="hml"):
    results = "".join(
        f'<result><host>192.0.2.1</host><nvt oid="{n}"/><severity>7</severity></result>'
        for n in checks
    )
    count = len(checks) if filtered is None else filtered
    return f"""<report><report><filters><term>levels={levels} rows={rows}</term></filters>
        <scan_run_status>{status}</scan_run_status><scan_start>2024-06-{day:02}T10:00:00Z</scan_start>
        <results start="{start}" max="{rows}">{results}</results>
        <result_count>90<full>90</full><filtered>{count}</filtered></result_count>
        <host><ip>192.0.2.1</ip><result_count><page>1</page></result_count></host>
        </report></report>"""


def qualys(day, *checks):
    found = "".join(f'<VULN number="{n}" severity="4"><TITLE>t</TITLE></VULN>' for n in checks)
    header = f'<HEADER><KEY value="DATE">2024-06-{day:02}T10:00:00Z</KEY></HEADER>'
    return f'<SCAN>{header}<IP value="192.0.2.1"><VULNS><CAT>{found}</CAT></VULNS></IP></SCAN>'


def trivy(day, *checks):
    found = [{"VulnerabilityID": str(n), "Severity": "HIGH"} for n in checks]
    top = {"ArtifactName": "app:1", "CreatedAt": f"2024-06-{day:02}T10:00:00.123456789+02:00"}
    return json.dumps({**top, "Results": [{"Vulnerabilities": found}]})


def table(header, stamp):
    return lambda day, *checks: (
        f"{header}\n" + "".join(f'{n},192.0.2.1,High,"{stamp.format(day)}"\n' for n in checks)
    )


openvas_csv = table("NVT OID,IP,Severity,Timestamp", "2024-06-{:02}T10:00:00Z")
FORMATS = {
    "nessus": nessus,
    "openvas": openvas,
    "qualys": qualys,
    "trivy": trivy,
    "openvas-csv": openvas_csv,
    "tenable-csv": table("Plugin,IP Address,Severity,Last Observed", "Jun {}, 2024 10:00:00 EDT"),
    "qualys-csv": table("QID,IP,Severity,Last Detected", "06/{:02}/2024 10:00:00"),
}


def test_the_latest_scan_decides_in_whatever_order_reports_are_imported(store):
    scans = [(3, 1, 2), (10, 2, 3), (17, 3, 4)]
    for name, report in FORMATS.items():
        for number, order in enumerate(itertools.permutations(scans)):
            for scan in order:
                load(store, report(*scan), source := f"{name}{number}")
            assert still_open(store, source) == ["3", "4"], (name, order)
    assert load(store, nessus(3, 1), "nessus0")["outdated_hosts"] == 1


@pytest.mark.backend("sqlite")
def test_a_scan_that_did_not_log_in_fixes_only_what_such_a_scan_has_found(store):
    load(store, nessus(1, 1, 2, login="true"))
    outcome = load(store, nessus(2, 2, login="false"))
    assert (outcome["fixed"], outcome["changed"], outcome["unchecked"]) == (0, 0, 1)
    load(store, nessus(3, login="false"))
    assert still_open(store) == ["1"]
    load(store, nessus(4, 21745))
    assert "1" in still_open(store)
    load(store, nessus(5, finished=False))
    assert "1" in still_open(store)
    load(store, nessus(6, login="true"))
    assert still_open(store) == []


def nessus_with_scan_information(answer):
    def report(day, *plugins):
        output = f"<plugin_output>Port range : default\nCredentialed checks : {answer}\n"
        item = f'<ReportItem severity="0" pluginID="19506">{output}</plugin_output></ReportItem>'
        return nessus(day, *plugins).replace("</ReportHost>", f"{item}</ReportHost>")

    return report


def nessus_csv_with_scan_information(answer):
    def report(day, *plugins):
        rows = [f"{n},192.0.2.1,High," for n in plugins]
        rows.append(f'19506,192.0.2.1,None,"Port range : default\nCredentialed checks : {answer}"')
        return "\n".join(["Plugin ID,Host,Risk,Plugin Output", *rows, ""])

    return report


def openvas_with_logins(*logins):
    def report(day, *checks):
        details = "".join(f"<detail><name>Auth-{each}</name></detail>" for each in logins)
        named = openvas(day, *checks).replace("1</host>", "1<hostname>web1</hostname></host>")
        return named.replace("</ip>", f"</ip>{details}")

    return report


@pytest.mark.backend("sqlite")
def test_each_way_in_which_a_report_tells_of_a_failed_login(store):
    ways = {
        "xml": [nessus_with_scan_information(each) for each in ("yes, as 'scan' via ssh", "no")],
        "csv": [nessus_csv_with_scan_information(each) for each in ("yes", "no")],
        "openvas": [
            openvas_with_logins("SSH-Success", "SMB-Failure"),
            openvas_with_logins("SSH-Failure", "SMB-Failure"),
        ],
        "qualys": [qualys, lambda day, *checks: qualys(day, *checks, 115263)],
    }
    for source, (logged_in, failed) in ways.items():
        left = []
        for report in (logged_in(1, 1, 2), failed(2, 2), failed(3), logged_in(4)):
            load(store, report, source)
            left.append([each for each in still_open(store, source) if each in ("1", "2")])
        assert left == [["1", "2"], ["1", "2"], ["1"], []], source


@pytest.mark.backend("sqlite")
def test_an_openvas_export_that_is_not_whole_adds_findings_and_fixes_none(store):
    load(store, openvas(1, 1, 2))
    for cut in (
        {"rows": 1, "filtered": 2},
        {"rows": 1, "filtered": 0},
        {"start": 2},
        {"status": "Stopped"},
        {"levels": "h"},
    ):
        load(store, openvas(2, 3, **cut))
        assert still_open(store) == ["1", "2", "3"], cut
    assert load(store, openvas_csv(3, *range(100, 1100)))["fixed"] == 0
    load(store, openvas(4, 3, rows=1))
    assert still_open(store) == ["3"]


@pytest.mark.backend("sqlite")
def test_a_report_dated_in_the_future_does_not_outdate_all_others(store):
    load(store, trivy(1, 1).replace("2024", "2999"))
    load(store, trivy(1, 2).replace("2024", "2998"))
    assert still_open(store) == ["2"]
