"""Reading scanners' reports."""

import csv
import io
import json
import re

import pytest

from sentinel.control.findings.formats import read_report
from sentinel.model.errors import Invalid

from support.reports import big_nessus, nessus, peak_megabytes

CVE = r"CVE-\d+-\d+"


def read(content):
    with read_report(io.BufferedReader(io.BytesIO(content)), "scan") as report:
        return [(host.label, each) for host in report.hosts() for each in report.findings(host)]


def held_by(path):
    """Counted without the product's parsers."""
    text = path.read_text()
    if path.suffix == ".xml":
        # Qualys's glossary may describe a check that no host has.
        for entry, qid in re.findall(r'(<VULN_DETAILS id=("\w+").*?</VULN_DETAILS>)', text, re.S):
            if text.count(qid) == entry.count(qid):
                text = text.replace(entry, "")
        hosts = re.findall(r'(?:"host-ip">|<IP>|<host>(?=[\d.]+<asset))([\d.]+)', text)
        return set(hosts), set(re.findall(rf'(?:<cve>|<ref id="|<ID><!\[CDATA\[)({CVE})', text))
    rows = list(csv.DictReader(io.StringIO(text)))
    cells = (row.get(name) or "" for row in rows for name in ("CVE", "CVEs", "CVE ID", "NVT OID"))
    hosts = {row.get("IP") or row.get("IP Address") for row in rows} - {""}
    return hosts, set(re.findall(CVE, " ".join(cells)))


def test_samples_give_what_they_hold_however_they_are_saved(shared_data):
    samples = sorted(shared_data.glob("scanners/*/*"))
    assert len(samples) >= 10
    for path in samples:
        found = read(content := path.read_bytes())
        cves = {cve for _, each in found for cve in each.cves}
        assert ({host for host, _ in found}, cves) == held_by(path), path
        assert read(content.decode().encode("utf-16")) == found
        if path.suffix == ".csv":
            header, *rows = csv.reader(io.StringIO(path.read_text()))
            again = [["Weekly scan"], [], [cell.upper() for cell in header], *rows, [""] * 9]
            csv.writer(saved := io.StringIO(), delimiter=";").writerows(again)
            assert read(saved.getvalue().encode("utf-8-sig")) == found
        # One sample ends in many empty rows, and a cut among those loses nothing.
        filled = content.rstrip(b",\r\n")
        with pytest.raises(Invalid, match="cut short"):
            read(filled[: len(filled) // 2])


def test_trivy_and_lists():
    hole = {"VulnerabilityID": "CVE-2024-0001", "PkgName": "zlib", "Severity": "HIGH"}
    whole = json.dumps({"Results": [{"Vulnerabilities": [hole]}], "ArtifactName": "app:1"}).encode()
    ((host, finding),) = read(whole)
    assert (host, finding.cves, finding.severity) == ("app:1", ["CVE-2024-0001"], "high")
    listed = read(b"\xef\xbb\xbfCVE\r\n\r\ncve-2024-0001, Critical # now\r\nCVE-2024-0002\r\n")
    assert [(each.check, each.severity) for _, each in listed] == [
        ("CVE-2024-0001", "critical"),
        ("CVE-2024-0002", "medium"),
    ]
    for bad in (whole[:-1], b'{"a": 1}', b"", b"CVE-2024-0001\nCVE-20", b"<html/>"):
        with pytest.raises(Invalid, match=r"^scan"):
            read(bad)


@pytest.mark.parametrize("doctype", ['[<!ENTITY a "b">]', '[<!ENTITY a SYSTEM "x">]', 'SYSTEM "x"'])
def test_entities_are_refused(doctype):
    with pytest.raises(Invalid, match=r"scan:1: .*entities are refused"):
        read(f"<!DOCTYPE report {doctype}><report>&a;</report>".encode())


def test_memory_does_not_grow_with_the_report(tmp_path):
    small, big = nessus(tmp_path / "small", []), big_nessus(tmp_path / "big", 20)
    before, after = (peak_megabytes("vuln", "import", each, "--dry-run") for each in (small, big))
    assert after - before < 14
