"""What a flood of jobs on a real minion may not hold up."""

import fcntl
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from sentinel.core.files import locked
from sentinel.model.leases import MAX_LISTED

from support.waiting import until

BLOCKING = """
    name: block
    match: attack
    do: {it: {local.firewall.block: [tgt: web1, arg: ["{{ data.source }}"]]}}
    """


def attack(site, count):
    events = [("attack", {"source": f"11.0.{n >> 8}.{n & 255}"}) for n in range(count)]
    site.ask("event.fire", events=events)


def unfinished(site, function):
    jobs = site.run("web1", "saltutil.running")["web1"]["return"]
    return [job for job in jobs if job["fun"] == function]


def held_up(minion, kind):
    """As if a change of this kind hung."""
    return locked(minion.state / "leases.lock" / kind)


@contextmanager
def closed_gate(path):
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield f"flock {path} true"


@pytest.mark.backend("sqlite")
def test_a_block_and_a_release_do_not_wait_for_other_containment(site, minion):
    with held_up(minion, "isolation"):
        site.run("web1", "contain.isolate", "1m", wait=False)
        until(lambda: unfinished(site, "contain.isolate"))
        assert site.run("web1", "firewall.block", "203.0.113.9")["web1"]["status"] == "ok"
        assert site.run("web1", "lease.release", "203.0.113.9")["web1"]["status"] == "ok"
        assert site.returns("contain.isolate") == []


@pytest.mark.parametrize("change", [["lease.release"], ["lease.extend", "1h"]])
@pytest.mark.backend("sqlite")
def test_a_change_waits_for_the_queued_job_that_takes_its_lease(site, minion, change):
    with held_up(minion, "firewall"):
        site.run("web1", "firewall.block", "203.0.113.9", wait=False)
        site.run("web1", change[0], "203.0.113.9", *change[1:], wait=False)
        until(lambda: [job for job in unfinished(site, change[0]) if job["state"] == "running"])
    (reply,) = site.await_returns(change[0])
    assert [lease["subject"] for lease in reply["return"]] == ["203.0.113.9"]


@pytest.mark.backend("sqlite")
def test_no_queued_block_lands_after_a_release_of_all(site):
    site.rule(BLOCKING)
    minion = site.start_master().minion()
    with held_up(minion, "firewall"):
        attack(site, 600)
        until(lambda: len(unfinished(site, "firewall.block")) == 600)
        site.run("web1", "lease.release_all", wait=False)
        until(lambda: [j for j in unfinished(site, "lease.release_all") if j["state"] == "running"])
    site.await_returns("lease.release_all")
    site.await_returns("firewall.block", 600)
    assert (minion.json("lease", "list", "--local"), site.machine.ruleset()) == ([], "")


@pytest.mark.backend("sqlite")
def test_a_person_and_another_rule_overtake_a_flood_and_a_pause_ends_it(site, tmp_path):
    with closed_gate(tmp_path / "gate") as command:
        site.rule(
            "name: flood\nmatch: attack\nbudget: {actions: 1000, per: 1m}\n"
            f"do: {{it: {{local.cmd.run: [tgt: web1, arg: ['{command}']]}}}}"
        )
        touch = f"local.file.touch: [tgt: web1, arg: [{tmp_path}/touched]]"
        site.rule(f"name: other\nmatch: hello\ndo: {{it: {{{touch}}}}}", "other.yaml")
        site.start_master().minion()
        attack(site, 700)
        until(lambda: len(unfinished(site, "cmd.run")) == 700)
        site.fire("hello")
        site.await_returns("file.touch")
        assert site.run("web1", "cmd.run", "true")["web1"]["status"] == "ok"
        site.cli("pause")
        statuses = [reply["status"] for reply in site.await_returns("cmd.run", 685)]
        assert statuses.count("refused") == 684
        site.cli("resume")
    assert [reply["status"] for reply in site.await_returns("cmd.run", 701)].count("ok") == 17


def test_more_leases_than_fit_in_a_message_are_restored_listed_and_released(site):
    count = MAX_LISTED + 200
    site.rule(BLOCKING)
    (minion := site.start_master().minion()).stop()
    shutil.copytree(minion.state, copy := site.root / "copy")
    minion.start()
    attack(site, count)
    until(lambda: site.ask("lease.count") == [count], timeout=120, step=0.2)
    assert [lease["subject"] for lease in site.json("lease", "release", "11.0.0.7")] == ["11.0.0.7"]
    until(lambda: site.ask("lease.count") == [count - 1])

    minion.kill()
    site.machine.sh("nft flush ruleset")
    shutil.rmtree(minion.state)
    copy.rename(minion.state)
    minion.start()
    until(lambda: site.machine.ruleset().count("11.0.") == count - 1, timeout=120, step=0.3)
    listed = minion.json("lease", "list", "--local")
    assert len({lease["subject"] for lease in listed} - {"11.0.0.7"}) == count - 1

    said = site.cli("lease", "release", "--all").stdout.splitlines()
    assert said[MAX_LISTED:] == ["199 more leases have ended on web1"]
    assert (site.json("lease", "list"), site.machine.ruleset()) == ([], "")


@pytest.mark.backend("sqlite")
@pytest.mark.parametrize("release", [["lease.release_all"], ["lease.release", "203.0.113.9"]])
def test_a_release_spares_a_block_that_was_asked_for_after_it(site, minion, release):
    site.run("web1", "contain.isolate", "1m")
    with held_up(minion, "isolation"):
        minion.pause()
        for job in (["contain.isolate", "2m"], release, ["firewall.block", "203.0.113.9"]):
            site.run("web1", *job, wait=False)
        minion.resume()
        assert site.await_returns("firewall.block")[0]["status"] == "ok"
    site.await_returns(release[0])
    assert "203.0.113.9" in site.machine.ruleset()


@pytest.mark.backend("sqlite")
def test_a_job_that_is_approved_after_a_release_of_all_runs(site):
    site.rule(f"{BLOCKING}mode: approve\n")
    site.start_master().minion()
    site.run("web1", "firewall.block", "203.0.113.9")
    attack(site, 1)
    (approval,) = until(lambda: site.json("approval", "list"))
    site.cli("lease", "release", "--all")
    site.cli("approval", "grant", approval["id"])
    assert site.await_returns("firewall.block", 2)[1]["status"] == "ok"


def test_a_block_can_be_released_while_its_records_wait_in_a_backlog(site):
    site.rule(BLOCKING)
    site.start_master(minion_quota={"rate": 10, "burst": 20}).minion()
    site.minion("web2")
    attack(site, 600)
    until(lambda: "11.0.2.87" in site.machine.ruleset())
    assert site.run("web1", "firewall.block", "203.0.113.9", timeout=60)["web1"]["status"] == "ok"
    assert site.ask("lease.list", names=["11.0.2.87"]) == []
    for address in ("203.0.113.9", "11.0.2.87"):
        site.cli("lease", "release", address)
        assert address not in site.machine.ruleset()


@pytest.mark.backend("sqlite")
def test_an_old_pause_refuses_no_new_job_after_the_inbox_was_lost(site):
    site.rule(BLOCKING)
    minion = site.start_master().minion()
    attack(site, 30)
    site.await_returns("firewall.block", 30)
    site.cli("pause")
    site.cli("resume")
    minion.stop()
    with closing(sqlite3.connect(minion.state / "store.db")) as db:
        db.executescript("DELETE FROM inbox; DELETE FROM sqlite_sequence")
    minion.start()
    site.fire("attack", {"source": "203.0.113.9"})
    assert site.await_returns("firewall.block", 31)[-1]["status"] == "ok"
