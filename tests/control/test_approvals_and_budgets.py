"""Approvals, budgets, pauses and silences."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sentinel.model.units import format_time

from support.access import as_person
from support.peers import event
from support.site import write
from support.waiting import until

TOUCH = "do: {it: {local.test.echo: [tgt: web1, arg: ['{{ data.n }}']]}}"
BLOCK = "do: {it: {local.firewall.block: [tgt: web1, arg: ['203.0.113.{{ data.n }}']]}}"


def waiting(site, count=1):
    return until(lambda: len(found := site.ask("approval.list")) >= count and found)


def fire(site, tag, *numbers):
    ids = [site.fire(tag, {"n": n}) for n in numbers]
    until(lambda: site.ask("explain", id=ids[-1])[0]["judged"])
    return ids


def echoed(site):
    """A job that follows all others shows that none is on its way."""
    site.run("web1", "test.ping")
    return sorted(each["return"] for each in site.returns("test.echo"))


def test_an_approval_needs_its_people_records_them_and_lasts_over_a_restart(site):
    site.rule(f"name: r\nmatch: t\nmode: approve\napproval: {{people: 2}}\n{TOUCH}")
    site.start_master().minion()
    fire(site, "t", 1, 2)
    first, second = waiting(site, 2)
    assert (first["actions"][0]["minions"], first["actions"][0]["arg"]) == (["web1"], [1])
    bodies = [each["data"]["body"] for each in site.await_events("*/ticket/*/opened", 2)]
    assert [sum(each["id"] in body for body in bodies) for each in (first, second)] == [1, 1]
    as_person(site, "ann", "approval", "grant", first["id"], "--reason", "seen it")
    assert "already" in as_person(site, "ann", "approval", "grant", first["id"], status=4)
    site.master.kill()
    site.start_master().await_minion("web1")
    assert echoed(site) == []
    (granted,) = as_person(site, "bob", "approval", "grant", first["id"])
    assert [(vote["user"], vote["reason"]) for vote in granted["votes"]] == [
        *(("ann", "seen it"), ("bob", ""))
    ]
    as_person(site, "bob", "approval", "deny", second["id"], "--reason", "no")
    as_person(site, "ann", "approval", "grant", second["id"], status=3)
    site.await_returns("test.echo")
    assert (echoed(site), site.json("approval", "list")) == ([1], [])
    assert "Denied by bob: no" in site.cli("explain", second["id"]).stdout


def test_an_approval_expires(site):
    site.rule(
        "{name: r, match: t, mode: approve, approval: {expires: 0.2}, do: {a: caller.test.ping}}"
    )
    site.start_master().fire("t")
    (expired,) = site.await_events("sentinel/approval/*/expired")
    site.cli("approval", "grant", expired["data"]["approval"], status=3)
    assert (site.returns("test.ping"), len(site.events("*/job/*/expired/*"))) == ([], 1)


def test_a_playbook_waits_for_someone_other_than_its_requester(site):
    text = "steps: {ask: {approval: {message: 'Go?'}}, act: caller.test.ping}"
    write(site.master.folder / "playbooks/it.yaml", text)
    site.start_master()
    for verb, state in (("grant", "ok"), ("deny", "failed"), (None, "cancelled")):
        run = as_person(site, "ann", "playbook", "run", "it", "--async")["id"]
        (approval,) = waiting(site)
        assert "someone else" in as_person(
            site, "ann", "approval", "grant", approval["id"], status=4
        )
        words = ("approval", verb, approval["id"]) if verb else ("playbook", "cancel", run)
        as_person(site, "bob", *words)
        assert site.await_events(f"*/{run}/ended")[0]["data"]["state"] == state
    assert (len(site.returns("test.ping")), site.ask("approval.list")) == (1, [])


def test_a_budget_trips_a_breaker_for_its_own_rule_only(site):
    budget = "budget: {actions: 3, per: 1h}"
    site.rule(f"name: a\nmatch: a\n{budget}\n{TOUCH}\n---\nname: b\nmatch: b\n{budget}\n{TOUCH}")
    site.start_master(fleet_budgets={"test.*": {"actions": 5}}).minion()
    fire(site, "a", *range(8))
    site.master.kill()
    site.start_master().await_minion("web1")
    fire(site, "a", 8)
    fire(site, "b", 10, 11, 12)
    site.await_returns("test.echo", 5)
    assert echoed(site) == [0, 1, 2, 10, 11]
    trips = [each["data"]["reason"] for each in site.events("*/tripped")]
    assert trips == [
        "the rule's budget of 3 actions in 1h is spent",
        "the fleet's budget for test.* of 5 actions in 1h is spent",
    ]
    assert len(site.await_events("*/ticket/*/opened", 2)) == 2
    site.cli("approval", "grant", "--rule", "a")
    site.await_returns("test.echo", 11)
    assert echoed(site) == [*range(9), 10, 11]


def test_containment_for_an_old_event_waits_also_through_a_playbook(site, accepted_peer):
    step = "steps: {a: {local.firewall.block: [tgt: web1, arg: [192.0.2.99]], timeout: 5}}"
    write(site.master.folder / "playbooks/it.yaml", step)
    site.rule(
        f"name: r\nmatch: t\nmax_age: 15m\n{BLOCK}\n---\n"
        "{name: p, match: p, max_age: 15m, do: {it: {runner.playbook.run: [name: it]}}}"
    )
    site.start_master().minion()
    old = time.time() - 3600
    accepted_peer("late").connect().report(
        event("t", {"n": 1}, old), event("t", {"n": 2}), event("p", {}, old)
    )
    assert [each["kind"] for each in waiting(site, 2)] == ["max_age"] * 2
    site.await_returns("firewall.block")
    assert [lease["subject"] for lease in site.ask("lease.list")] == ["203.0.113.2"]
    site.cli("approval", "grant", "--rule", "p")
    assert site.await_returns("playbook.run")[0]["status"] == "ok"


def test_a_pause_stops_queued_jobs_and_lasts_over_a_restart(site):
    site.rule(f"name: a\nmatch: a\ncooldown: 1h\n{TOUCH}\n---\nname: b\nmatch: b\n{TOUCH}")
    minion = site.start_master().minion()
    minion.stop()
    fire(site, "b", 1)
    assert site.json("pause", "--reason", "bad rule", status=None)["held"] == 1
    site.master.kill()
    site.start_master()
    minion.start()
    site.await_minion("web1")
    (id,) = fire(site, "a", 2)
    assert (echoed(site), ": bad rule" in site.cli("explain", id).stdout) == ([], True)
    site.cli("resume", "--rule", "a", status=4)
    assert site.json("resume")["approvals"] == 1
    site.cli("pause", "--rule", "b")
    fire(site, "b", 3)
    fire(site, "a", 4)
    site.await_returns("test.echo")
    assert echoed(site) == [4]
    assert [bool(rule["paused"]) for rule in site.json("rule", "list")] == [False, True]


def test_a_silence_covers_its_minions_and_its_hours(site, accepted_peer):
    site.rule("{name: r, match: t, do: {it: caller.test.ping}}")
    site.start_master()
    db, web = (accepted_peer(name).connect() for name in ("db1", "web1"))
    words = ("silence", "add", "2h", "--minions", "db*", "--reason", "patching")
    earlier = time.time() - 5 * 3600
    site.json(*words, "--from", format_time(earlier))
    id = site.json(*words)["id"]
    assert [each["id"] for each in site.json("silence", "list")] == [id]
    db.report(event("t"), event("t", when=earlier + 3600), event("t", when=earlier + 3 * 3600))
    web.report(event("t"))
    site.await_events("sentinel/rule/*", 4)
    site.cli("silence", "end", id)
    db.report(event("t"))
    outcomes = [each["tag"].split("/")[-1] for each in site.await_events("sentinel/rule/*", 5)]
    assert outcomes == ["observed", "observed", "fired", "fired", "fired"]


@pytest.mark.backend("sqlite")
def test_a_rule_that_would_isolate_fifty_minions_stops_and_is_undone(site, new_machine):
    site.rule("{name: bad, match: t, do: {it: {local.contain.isolate: [tgt: '*']}}}")
    site.start_master(interface="0.0.0.0")
    minions = []
    for n in range(50):
        site.machine.wire(machine := new_machine(), [f"10.0.{n}.1/24"], [f"10.0.{n}.2/24"])
        minions.append(site.new_minion(f"m{n:02}", machine, master=f"10.0.{n}.1").start())
    until(lambda: len(site.list_keys()) == 50, 120, 0.5)
    site.accept_keys("*")
    site.await_events("sentinel/minion/*/start", 50, 120)

    def isolated():
        with ThreadPoolExecutor(4) as pool:
            return sum(map(bool, pool.map(lambda minion: minion.machine.ruleset(), minions)))

    fire(site, "t", 1, 2)
    site.await_returns("contain.isolate", 5)
    assert (isolated(), len(waiting(site)[0]["actions"][0]["minions"])) == (5, 45)
    assert len(site.json("lease", "release", "--rule", "bad")) == 5
    fire(site, "t", 3)
    assert (isolated(), site.ask("lease.list"), len(site.events("*/tripped"))) == (0, [], 1)
