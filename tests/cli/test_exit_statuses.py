"""Commands that could report a success that did not happen, or read a time or a clock wrongly."""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from faults.launch import Clock
from support.site import write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

RULES = "\n---\n".join(
    f"{{name: {name}, match: {name}, do: {{it: {{caller.test.ping: []}}}}}}" for name in "ab"
)


def runner(site, function, *words, **options):
    return site.ask("job.run", client="runner", function=function, words=words, **options)[-1]


def test_stopping_or_resuming_what_is_not_under_way_fails(site):
    write(site.master.folder / "playbooks/rest.yaml", "steps: {rest: {pause: 1h}}")
    run = runner(site.start_master(), "playbook.run", "rest", wait=False)["jid"]
    site.await_events("*/started")
    assert "is not paused" in runner(site, "playbook.resume", run)["return"]
    assert "playbook cancel" in runner(site, "jobs.kill", run)["return"]
    assert runner(site, "playbook.cancel", run)["status"] == "ok"
    site.await_events(f"sentinel/playbook/{run}/ended")
    for function in ("playbook.cancel", "playbook.pause", "playbook.resume", "jobs.kill"):
        reply = runner(site, function, run)
        assert reply["status"] != "ok" and "has ended already" in reply["return"]


def test_resume_ends_no_pause_of_a_single_rule(site):
    site.rule(RULES)
    site.start_master().ask("rules.pause", rule="a", reason="it misfires")
    site.ask("rules.pause", reason="maintenance")
    assert "Still paused, until each is resumed with --rule: a" in site.cli("resume").stdout
    assert [bool(each["paused"]) for each in site.ask("rule.list")] == [True, False]
    assert "paused by name: a" in site.cli("resume", status=3).stderr
    site.ask("rules.resume", rule="a")
    assert not site.ask("status")[0]["pauses"]


def test_a_time_without_a_zone_is_utc_wherever_it_is_typed_and_read(site):
    site.rule(RULES)
    site.master.start(prefix=("env", "TZ=XXX+8"))
    until(site.is_up)
    east = {"env": os.environ | {"TZ": "XXX-9"}}
    words = ("silence", "add", "1h", "--reason", "work", "--from", "2030-01-02 03:04")
    assert site.json(*words, **east)["starts"].startswith("2030-01-02T03:04:00")

    event, job = site.fire("app/x"), runner(site, "jobs.active", wait=False)["jid"]
    since, until_ = (
        f"{datetime.now(UTC) + timedelta(minutes=minutes):%Y-%m-%d %H:%M}" for minutes in (-5, 5)
    )
    found = site.ask("event.search", since=since, until=until_)[0]["items"]
    assert event in [each["id"] for each in found]
    assert (
        job in runner(site, "jobs.list_jobs", f"start_time={since}", f"end_time={until_}")["return"]
    )
    assert (
        event in site.cli("--out=json", "event", "listen", "--no-follow", "--since", since).stdout
    )


@pytest.mark.slow
def test_timeouts_pauses_and_soaks_keep_their_length_when_the_clock_is_stepped(site, tmp_path):
    write(
        site.master.folder / "playbooks/timed.yaml",
        """
        steps:
          rest: {pause: 5s, needs: []}
          wait: {wait_for: {match: never}, timeout: 5s, needs: [], on_failure: ignore}
          ask: {approval: {message: go}, timeout: 5s, needs: [], on_failure: ignore}
          roll:
            wave: {members: [a], soak: 5s, do: {it: {runner.jobs.active: []}}}
            needs: []
        """,
    )
    write(site.master.folder / "playbooks/long.yaml", "steps: {rest: {pause: 30m}}")
    clock = Clock(tmp_path / "clock")
    site.master.start(prefix=clock.prefix)
    until(site.is_up)
    long = runner(site, "playbook.run", "long", wait=False)["jid"]

    for offset, restart in ((-3600, False), (-7200, True)):
        began, run = time.monotonic(), runner(site, "playbook.run", "timed", wait=False)["jid"]
        until(lambda run=run: "'phase': 'soak'" in str(runner(site, "playbook.show", run)))
        if restart:
            site.master.kill()
        clock.set(offset)
        if restart:
            site.master.start(prefix=clock.prefix)
            until(site.is_up)
        site.await_events(f"sentinel/playbook/{run}/ended")
        assert time.monotonic() - began >= 5

    clock.set(7200)
    write(site.master.folder / "playbooks/brief.yaml", "steps: {rest: {pause: 1.5s}}")
    assert runner(site, "playbook.run", "brief")["status"] == "ok"
    assert site.ask("run.get", id=long)[0]["state"] == "running"
