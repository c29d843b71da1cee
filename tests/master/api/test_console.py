"""The console in Chromium, against real daemons."""

import re
import subprocess

import pytest
import yaml
from playwright.sync_api import expect

from support.api import API, URL, new_token
from support.browser import console_page, go, inspect
from support.site import append, failed_login, write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

PAGES = {"": "Overview", "incidents": "Incidents", "events": "Events", "fleet": "Fleet"}
PAGES |= {"rules": "Rules", "runs": "Playbooks", "audit": "Audit"}
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
PLAYBOOK = """
    description: Look at a host, and tell someone
    steps:
      evidence: {local.forensics.collect: [tgt: web1, args: {wait: 1m}]}
      uptime: {local.test.ping: [tgt: web1], needs: [evidence]}
      restart: {local.cmd.run: [tgt: web1, arg: ["false"]], needs: [evidence], on_failure: continue}
      ticket: {runner.ticket.open: [title: Look at web1], needs: [uptime, restart]}
      roll:
        wave:
          members: [a, b, c]
          do: {change: {local.cmd.run: [tgt: web1, arg: ["test {{ member }} = a"]]}}
          undo: {back: {local.test.ping: [tgt: web1]}}
        on_failure: continue
    """


def act(page, button, reason):
    """By keyboard alone."""
    page.get_by_role("button", name=button).first.focus()
    page.keyboard.press("Enter")
    page.keyboard.type(reason)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_storm_is_looked_into_and_approved_at_once(site):
    site.rule("{name: r, match: r, mode: approve, do: {it: caller.test.ping}}")
    site.start_master(api=API).ask("event.fire", events=[("r", {})] * 120)
    until(lambda: site.ask("health")[0]["approvals"] == 120)
    with console_page(URL) as page:
        page.goto(site.json("console")["url"])
        approve = page.get_by_role("button", name="Approve")
        expect(page.get_by_text("A storm of 120 approvals")).to_be_visible()
        expect(approve).to_have_count(1)
        page.get_by_role("link", name="See each of them").click()
        expect(approve).to_have_count(100)
        page.get_by_role("link", name="Next").click()
        expect(approve).to_have_count(20)
        page.get_by_role("link", name="Back to the overview").click()
        expect(approve).to_have_count(1)
        act(page, "Approve", "a botnet")
    site.await_returns("test.ping", 120)


@pytest.mark.slow
def test_from_a_drill_to_approval_release_and_report(site, machine, tmp_path):
    machine.throwaway_root()
    site.cli("init")
    shipped = site.master.folder / "reactor.d/ssh.yaml"
    shipped.write_text(yaml.safe_dump(yaml.safe_load(shipped.read_text()) | {"mode": "approve"}))
    write(site.master.folder / "playbooks/look.yaml", PLAYBOOK)
    site.rule("{name: look, match: 'app/*', do: {it: {runner.playbook.run: [name: look]}}}")
    append(log := tmp_path / "auth.log", "start")
    site.start_master(
        api=API, forwarders={"siem": {"type": "webhook", "url": "http://127.0.0.1:9"}}
    )
    site.minion(beacons={"ssh_auth": {"file": str(log)}})
    site.minion("db1", beacons={}, firewall_table="sentinel2").stop()
    site.new_minion("new1", beacons={}, firewall_table="sentinel3").start()

    with console_page(URL) as page:
        page.goto(site.json("console")["url"])
        page.get_by_role("button", name="Run a drill").click()
        page.get_by_role("button", name="Run", exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Incidents")
        page.get_by_role("link", name="ssh-brute-force").click()
        expect(page.get_by_role("heading", name="Waiting for approval")).to_be_visible()
        address = site.json("approval", "list")[0]["actions"][0]["args"]["address"]
        assert address not in machine.ruleset()
        expect(page.get_by_role("status")).to_be_empty()
        inspect(page, "incident-waiting")
        act(page, "Approve", "it is hostile")
        until(lambda: address in machine.ruleset())
        act(page, "Extend", "still at it")
        act(page, "Release", "only a drill")
        assert address not in machine.ruleset()
        for words in (
            "Failed password",
            "it is hostile",
            "was extended",
            "only a drill",
            "was released",
        ):
            expect(page.locator(".timeline")).to_contain_text(words, use_inner_text=True)

        append(log, *(failed_login("203.0.113.9", port, MARKUP) for port in range(4001, 4006)))
        until(lambda: site.json("approval", "list"))
        site.run("web1", "firewall.block", "198.51.100.7", "duration=1h")
        go(page, "events", "Events")
        hostile = site.fire(f"app/{MARKUP}", {"line": MARKUP, MARKUP: MARKUP, "user": MARKUP})
        expect(page.get_by_role("link", name=f"app/{MARKUP}")).to_be_visible()
        run = site.await_returns("playbook.run")[0]["jid"]
        details = {f"events/{hostile}": MARKUP, f"runs/{run}": "look"}
        details |= {
            "rules/ssh-brute-force?days=1": "ssh-brute-force",
            f"incidents/{hostile}": "look",
        }
        for route, heading in (PAGES | details).items():
            go(page, route, heading)
            inspect(page, f"full-{heading if route in PAGES else 'one-of-' + route.split('/')[0]}")
            assert not page.locator("main img, main b").count()
            if route.startswith("runs/"):
                expect(page.get_by_text("2 rolled back, 1 pending")).to_be_visible()
        with page.expect_download() as saved:
            page.get_by_role("button", name="Export report").click()
        report = saved.value.path().read_text()
        assert "&lt;img src=x" in report and "<img" not in report and "Look at web1" in report

        wave = "{members: [a], soak: 1h, do: {it: {local.test.ping: [tgt: web1]}}}"
        write(site.master.folder / "playbooks/slow.yaml", f"steps: {{roll: {{wave: {wave}}}}}")
        slow = site.json("playbook", "run", "slow", "--async")["id"]
        go(page, f"runs/{slow}", "slow")
        for button, state in (("Pause", "paused"), ("Resume", "running")):
            page.get_by_role("main").get_by_role("button", name=button).click()
            page.keyboard.type("to look")
            page.keyboard.press("Enter")
            expect(page.get_by_role("dialog")).to_have_count(0)
            assert site.json("playbook", "show", slow, status=None)["state"] == state

        go(page, "", "Overview")
        page.get_by_role("button", name="Deny").click()
        inspect(page, "dialog")
        page.keyboard.press("Escape")
        act(page, "Deny", "a scanner of ours")
        act(page, "Pause", "a storm")
        expect(page.get_by_role("heading", name="All automatic response is paused")).to_be_visible()
        assert site.json("status")["pauses"][0]["reason"] == "a storm" and not site.json(
            "approval", "list"
        )
        go(page, "fleet", "Fleet")
        page.get_by_role("button", name="Accept the key of new1").click()
        page.get_by_role("button", name="Accept", exact=True).click()
        site.await_minion("new1")


def test_empty_pages_say_what_to_do_and_a_viewer_gets_no_buttons(site):
    site.start_master(api=API)
    with console_page(URL) as page:
        page.goto(URL)
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in to Sentinel")
        inspect(page, "sign-in")
        page.get_by_label("API token").fill(new_token(site, "viewer"))
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
        for route, heading in (PAGES | {"audit?user=none": "Audit"}).items():
            go(page, route, heading)
            if route != "audit":
                expect(page.locator(".empty").first).to_be_visible()
                inspect(page, f"empty-{heading}")
            assert not page.get_by_role("button", name="Pause").count()
        site.cli("token", "revoke", "viewer")
        expect(page.get_by_role("alert")).to_contain_text("The session has ended")


def test_up_prints_a_link_that_works_once(machine, tmp_path):
    machine.throwaway_root()
    with (said := tmp_path / "said").open("w") as output:
        machine.start(
            "sentinel", "up", "-c", tmp_path / "up", stdout=subprocess.DEVNULL, stderr=output
        )
    link = until(lambda: re.search(r"http://\S+#link=\S+", said.read_text()), 60)[0]
    with console_page(URL) as page:
        page.goto(link)
        expect(page.get_by_text("1 of 1", exact=True)).to_be_visible()
        assert "link" not in page.url
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in to Sentinel")
        page.goto(link)
        expect(page.get_by_role("alert")).to_contain_text("has been used")
