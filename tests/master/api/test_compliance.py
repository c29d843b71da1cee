"""Drift from a real minion to the report, the audit trail and the API."""

import csv
import io
import time

import pytest
from playwright.sync_api import expect

from sentinel.control.compliance import reports, views
from sentinel.model.errors import Invalid
from sentinel.model.events import master_event

from support.api import API, URL, Caller, new_token
from support.browser import console_page
from support.hardening import cover_kernel, ship_baseline
from support.site import write
from support.waiting import until

SSHD = "/etc/ssh/sshd_config"
MARKUP = "=1+1<img src=x onerror=alert(1)>\x1b[2J"


def finding(control, status="fail", text="t"):
    return {"control": control, "status": status, "title": text, "detail": text}


def test_drift_is_found_corrected_and_shown(site, machine):
    cover_kernel(machine.throwaway_root())
    ship_baseline(site.master.folder)
    machine.sh(f"printf 'X11Forwarding no\\nPasswordAuthentication no\\n' > {SSHD}")
    site.start_master()
    job = {"function": "compliance.audit", "args": ["hardening.sshd"], "hours": 1}
    site.minion(beacons={}, schedule={"baseline": job})
    site.await_events("*/compliance/report")

    def run(function):
        count = len(site.events("*/compliance/report"))
        results = site.run("web1", function, "hardening.sshd")["web1"]["return"]
        site.await_events("*/compliance/report", count + 1)
        return results["sshd-x11"]

    def status():
        return site.ask("compliance.report", control="sshd-x11")[0]["controls"][0]["status"]

    def waive(duration):
        return site.json(
            "compliance", "waive", "sshd-x11", duration, "--minions=web1", "--reason=CAD"
        )

    assert status() == "pass"
    machine.sh(f"sed -i 's/X11Forwarding no/X11Forwarding yes/' {SSHD}")
    assert run("compliance.audit")["status"] == status() == "fail"
    site.ask("rules.pause", reason="wait")
    assert "not enforced (paused by" in run("compliance.enforce")["detail"]
    site.ask("rules.resume")
    waiver = waive("1h")
    assert "not enforced (waived)" in run("compliance.enforce")["detail"]
    assert status() == "waived" and "X11Forwarding yes" in machine.sh(f"cat {SSHD}")
    site.ask("waiver.end", id=waiver["id"])
    waive("0.1")
    site.await_events("*/waiver/expired")
    assert status() == "fail"
    assert run("compliance.enforce")["status"] == status() == "corrected"
    assert "X11Forwarding no" in machine.sh(f"cat {SSHD}")

    (host,) = site.json("compliance", "report", "--control", "sshd-x11")
    assert [each["status"] for each in host["history"]] == ["corrected", "waived", "fail", "pass"]
    assert host["controls"][0]["covers"] == ["CIS 4.1", "CSF PR.PS-01"]
    trail = sorted(site.ask("audit.list", kind="[cw]*"), key=lambda each: each["seq"])
    assert [each["kind"] for each in trail] == [
        *("compliance.drift", "waiver.added", "waiver.ended", "waiver.added", "waiver.expired"),
        *("compliance.drift", "compliance.corrected"),
    ]
    assert trail[-1]["data"]["details"] == {"sshd-x11": "set X11Forwarding to no (found: yes)"}
    assert site.run("web1", "compliance.enforce", "root=/")["web1"]["status"] == "refused"

    write(site.master.folder / "states/hardening/sshd.sls", "{{ broken")
    site.run("web1", "compliance.audit", "hardening.sshd")
    until(lambda: site.ask("compliance.report")[0]["counts"]["error"])
    assert status() == "corrected"

    site.master.stop()
    site.start_master(compliance_stale_after="0.001s")
    assert status() == "stale"


def test_what_one_minion_can_store_is_bounded(store):
    def take(results, baseline="b"):
        event = master_event("t", {"baseline": baseline, "results": results}, origin="web1")
        with store.transaction() as tx:
            reports.store_report(tx, event)

    for turn in range(5):
        take([finding(f"c{turn}-{n}", text="\0") for n in range(450)], baseline=str(turn))
    for bad in ([finding("a")] * 2, [finding("a b")], [finding("a", "waived")], "text"):
        with pytest.raises(Invalid):
            take(bad)
    kept = {each["control"] for each in views.results(store, "web1")}
    assert len(kept) == 500 and kept >= {f"c4-{n}" for n in range(450)}
    assert len(views.history(store, "web1", 0)) == reports.MAX_HISTORY
    reports.prune(store, time.time() + 1)
    assert views.results(store, "web1") == views.history(store, "web1", 0) == []


def test_an_old_result_no_longer_passes(store):
    results = [finding("a", "pass"), finding("b"), finding("c", "skipped")]
    with store.transaction() as tx:
        for minion in ("silent", "web1"):
            data = {"baseline": "b", "results": results}
            reports.store_report(tx, master_event("t", data, origin=minion))
        tx.execute("UPDATE compliance_results SET checked = checked - 7200 WHERE minion = 'silent'")
    limit = time.time() - 3600
    shown = {each["control"]: each["status"] for each in views.results(store, "silent", limit)}
    assert shown == {"a": "stale", "b": "fail", "c": "stale"}
    listed = [status for _, status, _ in views.statuses(store, ["silent"], limit)]
    assert sorted(listed) == ["fail", "stale", "stale"]
    totals = views.totals(store, ["silent", "web1"], limit)
    assert (+totals["a"], +totals["b"]) == ({"pass": 1, "stale": 1}, {"fail": 2})


@pytest.mark.backend("sqlite")
def test_reports_and_the_api_with_a_hostile_minion(site, machine):
    cover_kernel(machine.throwaway_root())
    ship_baseline(site.master.folder)
    site.start_master(api=API, roles={"db": {"rights": ["read", "act"], "minions": "db*"}})
    site.minion(beacons={})
    site.minion("db1", beacons={}, firewall_table="sentinel2")

    def claim(minion, results):
        tag = f"sentinel/minion/{minion}/compliance/report"
        data = {"id": "web1", "baseline": "b", "results": results}
        asked = {"client": "local", "target": "db1", "function": "event.send"}
        return site.ask("job.run", **asked, args=[tag, data])[1]["status"]

    site.run("web1", "compliance.audit", "hardening.auditd,hardening.sudoers")
    assert claim("web1", [finding("forged")]) == "refused"
    forged = {"baseline": "b", "results": [finding("forged")]}
    site.fire("sentinel/minion/web1/compliance/report", forged)
    assert claim("db1", [finding("odd", text=MARKUP)]) == "ok"
    site.await_events("*/compliance/drift", 2)
    site.ask("waiver.add", control="odd", minions="db1", duration=600, reason="until Friday")
    with console_page(URL) as page:
        page.set_content(site.cli("compliance", "report", "--format=html").stdout)
        assert page.locator("img").count() == 0
        expect(page.get_by_text("until Friday")).to_be_visible()

    rows = list(
        csv.DictReader(io.StringIO(site.cli("compliance", "report", "--format=csv").stdout))
    )
    assert {row["minion"] for row in rows if row["control"] in ("odd", "forged")} == {"db1"}
    assert rows[0]["detail"].startswith("'=1+1") and rows[0]["status"] == "waived"
    shown = site.cli("compliance", "report").stdout
    assert "<img" in shown and "\x1b" not in shown
    caller = Caller(new_token(site, "db"))
    assert [
        each["minion"] for each in caller.get("compliance/hosts", failing="auditd-service")
    ] == ["web1"]
    asked = {"control": "odd", "duration": 60, "reason": "r"}
    caller.post("compliance/waivers", 403, minions="*", **asked)
    caller.post("compliance/waivers", 400, minions="db1", **asked | {"control": "od"})
    made = caller.post("compliance/waivers", 201, minions="db1", **asked)
    caller.post(f"compliance/waivers/{made['id']}/end")
    assert [each["reason"] for each in caller.get("compliance/waivers")] == ["until Friday"]
