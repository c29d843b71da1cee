"""Rules that run on minions, and pauses that reach them."""

import shutil

import pytest
from msgspec.structs import replace

from sentinel.core.config.loader import load_master
from sentinel.model.events import minion_event_id
from sentinel.model.jobs import Job
from sentinel.model.records import RuleReport
from sentinel.reactor.loader import RuleLoader

from support.peers import event
from support.project import PROJECT
from support.services import ssh, start_sshd
from support.site import append, failed_login, write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

SERVER, CLIENT, BYSTANDER = "192.0.2.1", "192.0.2.66", "192.0.2.7"
ON_ORIGIN = "do: {it: {local.test.echo: [tgt: '{{ origin }}', arg: [hi]]}}"
TICKET = "ticket: {runner.ticket.open: [args: {title: 'n {{ data.n }}', key: 'k{{ data.n }}'}]}"


class Noting:
    """A minion whose log lines make a rule note their numbers in a file."""

    def __init__(self, site):
        self.site, self.log, self.notes = site, site.root / "app.log", site.root / "notes"
        self.notes.touch()
        append(self.log, "start")

    def rule(self, more="", runs_on="minion"):
        command = f"echo {{{{ data.n }}}} >> {self.notes}"
        action = f"{{local.cmd.run: [tgt: '{{{{ origin }}}}', arg: ['{command}']]}}"
        head = f"name: note\nmatch: '*/log/line'\nruns_on: {runs_on}"
        self.site.rule(f"{head}\n{more}\ndo: {{it: {action}}}")

    def start(self, **options):
        beacon = {"file": str(self.log), "tags": {"line": {"regex": r"line (?P<n>\d+)"}}}
        self.minion = self.site.start_master().minion(beacons={"log": beacon}, **options)
        return self.minion

    def say(self, *numbers):
        append(self.log, *(f"line {n}" for n in numbers))

    def noted(self):
        return sorted(map(int, self.notes.read_text().split()))

    def move(self, runs_on):
        loads = self.site.master.log().count("rule(s) loaded")
        self.rule(runs_on=runs_on)
        until(lambda: self.site.master.log().count("rule(s) loaded") > loads)


@pytest.fixture
def noting(site):
    return Noting(site)


def test_with_the_master_down_a_real_client_is_blocked(site, machine, new_machine, receiver):
    machine.wire(outside := new_machine(), [f"{SERVER}/24"], [f"{CLIENT}/24", f"{BYSTANDER}/24"])
    start_sshd(machine, "/var/log/auth.log")
    shipped = (PROJECT / "reactor.d/ssh.yaml").read_text().split("\n---")[0]
    site.rule(shipped.replace("mode: observe", "runs_on: minion\nmode: enforce"))
    minion = site.start_master(tickets=receiver.settings).minion(beacons={"ssh_auth": {}})
    site.master.kill()
    assert [ssh(outside, SERVER, "wrong", CLIENT) for _ in range(2)] == ["denied"] * 2
    minion.kill()
    minion.start()
    assert "in" not in [ssh(outside, SERVER, "wrong", CLIENT) for _ in range(3)]
    until(lambda: CLIENT in machine.ruleset())
    assert not outside.reaches(SERVER, 22, CLIENT)
    assert ssh(outside, SERVER, source=BYSTANDER) == "in"

    site.start_master()
    (returned,) = site.await_returns("firewall.block")
    (fired,) = site.events("sentinel/rule/ssh-brute-force/fired")
    assert (returned["status"], fired["data"]["on_minion"]) == ("ok", ["block"])
    assert until(lambda: receiver.tickets)[0]["body"].startswith("5 failed SSH logins on web1")
    told = site.cli("explain", returned["return"]["id"]).stdout
    assert all(word in told for word in ("Failed password", "firewall.block", "ticket.open"))
    assert "2 of 5" in site.cli("explain", fired["data"]["events"][1]).stdout
    site.cli("lease", "release", "--rule", "ssh-brute-force")
    assert outside.reaches(SERVER, 22, CLIENT)
    assert (len(receiver.requests), site.events("*/rule/unconfirmed")) == (1, [])


def test_a_rule_that_is_moved_while_events_are_on_their_way_acts_once(site, noting):
    noting.rule()
    minion = noting.start()
    site.master.kill()
    noting.say(1, 2)
    until(lambda: noting.noted() == [1, 2])
    noting.rule(runs_on="master")
    site.start_master().await_returns("cmd.run", 2)
    site.master.kill()
    noting.say(3)
    until(
        lambda: (
            minion.json("call", "--local", "beacons.status")["local"]["log"]["lines_matched"] == 3
        )
    )
    noting.rule()
    site.start_master().await_returns("cmd.run", 3)
    for n, place in enumerate(("master", "minion"), 1):
        noting.say(*range(n * 100, n * 100 + 10))
        noting.move(place)
    site.await_returns("cmd.run", 23)
    assert noting.noted() == [1, 2, 3, *range(100, 110), *range(200, 210)]
    fired = site.events("sentinel/rule/note/fired")
    assert len(fired) == 23
    assert ["on_minion" in each["data"] for each in fired[:3]] == [True, True, False]


def test_lists_targets_and_budgets_hold_with_no_master(site, noting):
    write(site.master.folder / "lists/quiet.txt", "2\n")
    noting.rule("minions: 'web*'\nwhere: data.n not in lists.quiet\nbudget: {actions: 2}")
    noting.start()
    other = site.minion("db1")
    assert "rule(s) loaded" not in other.log()
    site.master.kill()
    noting.say(1, 2, 3, 4)
    until(lambda: len(noting.noted()) == 2)
    site.start_master()
    (approval,) = until(lambda: site.ask("approval.list"))
    assert (approval["kind"], noting.noted()) == ("budget", [1, 3])
    site.cli("approval", "grant", approval["id"])
    until(lambda: noting.noted() == [1, 3, 4])


def test_observing_and_silenced_rules_only_report(site, noting):
    noting.rule("mode: observe")
    site.rule(f"name: quiet\nmatch: '*/log/line'\nruns_on: minion\n{ON_ORIGIN}", "quiet.yaml")
    noting.start()
    site.ask("silence.add", duration=600, reason="upkeep", rules="quiet")
    site.await_minion("web1")
    site.master.kill()
    noting.say(1)
    observed = site.start_master().await_events("sentinel/rule/*/observed", 2)
    assert sorted("upkeep" in each["data"]["reason"] for each in observed) == [False, True]
    assert (noting.noted(), site.returns("test.echo")) == ([], [])


def test_containment_for_an_old_event_is_left_to_a_person(site, machine):
    append(log := site.root / "auth.log", "start")
    site.rule(
        "name: old\nmatch: '*/failed'\nruns_on: minion\nmax_age: 0.000001s\n"
        "do: {it: {local.firewall.block: [tgt: '{{ origin }}', arg: ['{{ data.source }}']]}}"
    )
    site.start_master().minion(beacons={"ssh_auth": {"file": str(log)}})
    append(log, failed_login("203.0.113.9"))
    assert until(lambda: site.ask("approval.list"))[0]["kind"] == "max_age"
    assert "203.0.113.9" not in machine.ruleset()


def test_a_minion_that_is_put_back_to_a_copy_does_not_act_again(site, noting):
    noting.rule()
    (minion := noting.start()).stop()
    shutil.copytree(minion.state, copy := site.root / "copy")
    minion.start()
    noting.say(1)
    site.await_returns("cmd.run")
    minion.stop()
    shutil.rmtree(minion.state)
    copy.rename(minion.state)
    minion.start()
    noting.say(2)
    site.await_returns("cmd.run", 2)
    assert noting.noted() == [1, 2]


def test_a_report_gets_no_more_from_the_master_than_its_events_would(site, accepted_peer):
    actions = f"{ON_ORIGIN[:-1]}, {TICKET}}}"
    count = "count: {at_least: 2, within: 1h}\ncooldown: 1h"
    site.rule(
        f"name: own\nmatch: t\nruns_on: minion\n{count}\n{actions}\n---\n"
        f"name: asks\nmatch: u\nmode: approve\n{actions}\n---\n"
        f"name: fleet\nmatch: u\ncount: {{at_least: 1, within: 1h, by: []}}\n{actions}"
    )
    site.start_master()
    evil, good = accepted_peer("evil").connect(), accepted_peer("good").connect()
    good.report(others := event("t", {"n": 0}))
    forged = Job("f" * 32, "runner", "key.delete", ["good"], {})

    def claim(tag, n, rule, *evidence):
        report = RuleReport(rule, "v", "fired", evidence=list(evidence), jobs=[forged])
        evil.report(record := replace(event(tag, {"n": n}), reports=[report]))
        return minion_event_id("evil", record.key)

    first = claim("t", 1, "own")
    claim("t", 2, "own", minion_event_id("good", others.key))
    claim("v", 3, "own", first)
    claim("v", 4, "nothing")
    both = [RuleReport(rule, "v", "fired", left=["it"]) for rule in ("asks", "fleet")]
    evil.report(replace(event("u", {"n": 5}), reports=both))
    earned = claim("t", 6, "own", first)
    claim("t", 7, "own", earned)
    site.await_events("sentinel/minion/evil/rule/unconfirmed", 7)
    jobs = [each["data"] for each in site.events("sentinel/job/*/new")]
    assert [(job["fun"], job["arg"][0]["title"]) for job in jobs] == [("ticket.open", "n 6")]
    assert [each["cause"] for each in site.events("sentinel/rule/*")] == [earned]


def test_a_pause_binds_a_minion_that_has_no_master(site, noting):
    noting.rule()
    minion = noting.start()
    assert site.json("pause", "--rule", "note", "--reason", "a look")["not_reached"] == []
    site.master.kill()
    minion.kill()
    minion.start()
    noting.say(1)
    (observed,) = site.start_master().await_events("sentinel/rule/note/observed")
    assert "a look" in observed["data"]["reason"]
    assert site.json("resume", "--rule", "note")["not_reached"] == []
    site.master.kill()
    noting.say(2)
    assert until(noting.noted) == [2]


@pytest.mark.parametrize("away", [False, True], ids=["connected", "away"])
def test_a_pause_calls_off_what_waits_in_an_inbox(site, away):
    gate, notes = site.root / "gate", site.root / "notes"
    command = f"echo >> {notes}; until [ -e {gate} ]; do sleep 0.2; done"
    site.rule(f"name: r\nmatch: t\ndo: {{it: {{local.cmd.run: [tgt: web1, arg: ['{command}']]}}}}")
    minion = site.start_master().minion()
    site.ask("event.fire", events=[("t", {})] * 18)
    until(lambda: len(site.run("web1", "saltutil.running")["web1"]["return"]) == 18)
    until(lambda: notes.exists() and len(notes.read_text()) == 16)
    if away:
        minion.kill()
    assert site.json("pause", status=3 * away)["not_reached"] == ["web1"] * away
    gate.touch()
    if away:
        minion.start()
    returns = site.await_returns("cmd.run", 18)
    refusals = [each["return"] for each in returns if each["status"] == "refused"]
    assert [text.startswith("Not started: paused by") for text in refusals] == [True] * 2
    assert len(notes.read_text()) == 16


def test_a_minion_with_no_rule_loads_no_reactor_and_a_stuck_one_is_named(site):
    site.start_master()
    minion = site.new_minion("web1").start(prefix=("env", "PYTHONPROFILEIMPORTTIME=1"))
    site.accept("web1")
    assert site.ask("rules.pause")[0]["not_reached"] == []
    minion.pause()
    assert site.ask("rules.resume")[0]["not_reached"] == ["web1"]
    assert "sentinel.minion.rule_set_store" in minion.log()
    assert [name for name in ("jinja2", "sentinel.reactor") if name in minion.log()] == []


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (f"match: t\nmode: approve\n{ON_ORIGIN}", 4, "approval"),
        (f"match: t\ncount: {{at_least: 2, within: 1m, by: [data.a]}}\n{ON_ORIGIN}", 4, "origin"),
        (f"match: t\nabsent: {{for: 1m}}\n{ON_ORIGIN}", 4, "silent"),
        (f"match: t\nbudget: {{minions: 2}}\n{ON_ORIGIN}", 4, "other minions"),
        (f"match: sentinel/job/*\n{ON_ORIGIN}", 3, "no event has the tag"),
        ("match: t\ndo:\n  it:\n    local.test.ping: [tgt: '*']", 6, "only on that minion"),
        ("match: t\ndo: {it: {local.contain.isolate: [tgt: '{{ origin }}']}}", 4, "whole fleet"),
        (f"match: t\ndo: {{{TICKET}}}", 4, "nothing to do"),
        ("match: t\ndo: it.sls", 4, "SLS"),
    ],
)
def test_what_cannot_work_on_a_minion_is_refused(tmp_path, text, line, words):
    write(tmp_path / "reactor.d/it.sls", "it: {local.test.ping: [tgt: web1]}")
    write(tmp_path / "reactor.d/r.yaml", f"name: r\nruns_on: minion\n{text}")
    (error,) = RuleLoader(load_master(tmp_path)).load().errors
    assert (error.at.line, words in str(error)) == (line, True), error
