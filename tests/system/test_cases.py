"""Incidents, exceptions and staged rules, with real daemons, as a person on call uses them."""

import os
import pty
import subprocess

import pytest

from sentinel.remote import Client, Refused

from support import api
from support.services import PASSWORD, serve_ssh, ssh, start_journald
from support.shipped import blocked, copy_beacons, enforce_shipped, settle
from support.site import append, failed_login, write
from support.ticket_services import JiraCloud, JiraDataCenter, PagerDuty, ServiceNow, TheHive
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

SSH, ATTACKER = "ssh-brute-force", "203.0.113.9"


def open_incidents(site):
    return site.ask("incident.list", status="open")[0]["items"][::-1]


def add_minion(site, name="web1"):
    append(log := site.root / f"{name}.log", "start")
    site.minion(name, firewall_table=f"sentinel_{name}", beacons={"ssh_auth": {"file": str(log)}})
    return lambda source: append(log, *(failed_login(source, port) for port in range(1, 6)))


def await_blocked(site, *leases):
    until(lambda: blocked(site) == sorted(leases))


@pytest.mark.own_pids
def test_a_staged_intrusion_is_one_incident_and_one_ticket(site, machine, new_machine, serve):
    machine.throwaway_root().wire(outside := new_machine(), ["203.0.113.1/24"], [f"{ATTACKER}/24"])
    machine.sh(
        "echo 127.0.0.1 $(hostname) >> /etc/hosts; mkdir -p /etc/cron.d;"
        f"useradd -m -G sudo deploy; echo deploy:'{PASSWORD}' | chpasswd -c SHA512"
    )
    start_journald(machine)
    serve_ssh(machine)
    enforce_shipped(site)
    # The block would keep the intruder out.
    site.rule(f"override: {SSH}\ndo: {{block: null}}", "zz.yaml")
    jira = serve(JiraCloud)
    priorities = {"medium": "Medium", "high": "High", "critical": "Highest"}
    site.start_master(tickets=jira.settings | {"priorities": priorities}, ticket_check_interval=0.2)
    copy_beacons(minion := site.new_minion("web1"))
    minion.start()
    site.accept("web1")

    for _ in range(5):
        assert ssh(outside, "203.0.113.1", "wrong", ATTACKER, "deploy") != "in"
    persist = f"echo '{PASSWORD}' | sudo -S sh -c 'echo \"* * * * * root true\" > /etc/cron.d/sync'"
    options = ("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null")
    outside.run("sshpass", "-p", PASSWORD, "ssh", *options, "deploy@203.0.113.1", persist)
    until(lambda: any("host-intrusion" in each["rules"] for each in open_incidents(site)))
    settle(site)
    (incident,) = open_incidents(site)
    assert {SSH, "ssh-success-after-failures"} < set(incident["rules"])
    assert (incident["addresses"], incident["accounts"]) == ([ATTACKER], ["deploy"])
    shown = site.cli("incident", "show", incident["id"]).stdout.partition("Timeline")[2]
    places = [
        shown.index(words) for words in ("Failed password", "Accepted password", "cron.d/sync")
    ]
    assert places == sorted(places)

    site.cli("incident", "comment", incident["id"], "The password is changed")
    until(lambda: any("password is changed" in text for e in jira.tickets for text in e.comments))
    (ticket,) = jira.tickets
    assert ticket.priority == "High" and "brute force" not in ticket.title
    ticket.closed = True
    until(lambda: not open_incidents(site))
    assert (
        "closed: Its ticket SEC-0 was closed" in site.cli("incident", "show", incident["id"]).stdout
    )


@pytest.mark.parametrize("system", [JiraDataCenter, ServiceNow, PagerDuty, TheHive])
def test_a_ticket_is_raised_and_closing_either_closes_the_other(site, serve, system):
    site.rule(
        """
        name: alarm
        match: alarm
        do: {it: {runner.ticket.open: [title: "{{ data.level }}", severity: "{{ data.level }}"]}}
        """
    )
    site.start_master(tickets=(desk := serve(system)).settings, ticket_check_interval=0.2)

    def titles():
        return [each.title for each in desk.tickets if not each.closed]

    for level in ("low", "critical"):
        id = site.fire("alarm", {"address": ATTACKER, "level": level})
        until(lambda: titles() == [level])  # noqa: B023
    site.cli("incident", "close", id, "--verdict", "true-positive", "--reason", "blocked")
    until(lambda: not titles())
    assert len(desk.tickets) == 1 + (system is PagerDuty)
    if system is not PagerDuty:
        site.fire("alarm", {"address": ATTACKER, "level": "high"})
        until(titles)
        desk.tickets[-1].closed = True
        until(lambda: not open_incidents(site))


def test_a_ticket_that_jira_does_not_let_be_raised_is_followed_by_another(site, serve):
    site.rule(
        "{name: a, match: a, do: {it: {runner.ticket.open: [title: a, severity: '{{ data.s }}']}}}"
    )
    (jira := serve(JiraCloud)).may_edit = False
    site.start_master(tickets=jira.settings | {"priorities": {"critical": "Highest"}})
    for number, severity in enumerate(("low", "critical"), 1):
        site.fire("a", {"address": ATTACKER, "s": severity})
        until(lambda: len(jira.tickets) == number)  # noqa: B023
    assert jira.tickets[1].priority == "Highest"


def test_a_false_positive_is_released_and_excepted_at_a_terminal_also_on_the_minion(site):
    enforce_shipped(site, "ssh.yaml")
    site.rule(f"override: {SSH}\nruns_on: minion\ncooldown: null", "zz.yaml")
    guess = add_minion(site.start_master())
    until(lambda: "1 rule(s) loaded" in site.minions["web1"].log())
    guess(ATTACKER)
    await_blocked(site, ("web1", ATTACKER))
    (incident,) = open_incidents(site)

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\ny\n")
    close = ("incident", "close", incident["id"], "--verdict", "false-positive", "--reason", "ours")
    command = ("sentinel", "-c", site.master.folder, *close)
    said = subprocess.run(
        command, stdin=terminal, capture_output=True, text=True, check=True
    ).stdout
    for each in (keyboard, terminal):
        os.close(each)
    assert "1 lease(s) released" in said and "is accepted until" in said and blocked(site) == []
    assert "the false alarm in incident" in site.cli("rule", "test", SSH).stdout
    (exception,) = site.json("exception", "list")
    test = site.cli("exception", "show", exception["id"]).stdout.partition("Its test:\n")[2]

    site.master.stop()
    guess(ATTACKER)
    guess("203.0.113.10")
    until(lambda: "203.0.113.10" in site.machine.ruleset())
    assert ATTACKER not in site.machine.ruleset()
    site.cli("exception", "withdraw", exception["id"])
    saved = write(site.master.folder / "reactor.d/test.yaml", test)
    assert "too many" in site.cli("rule", "test", SSH, status=1).stdout
    saved.unlink()
    site.start_master().await_minion("web1")
    until(lambda: site.minions["web1"].log().count("1 rule(s) loaded") == 3)
    guess(ATTACKER)
    until(lambda: ATTACKER in site.machine.ruleset())


def test_a_rule_is_enforced_in_stages_and_drops_back_when_people_keep_releasing(site):
    site.cli("init")
    site.start_master()
    first, second = add_minion(site), add_minion(site, "web2")
    assert "too little evidence" in site.cli("rule", "readiness", SSH, status=1).stdout
    site.cli("rule", "enforce", SSH, "--on", "wbe1", status=3)
    assert "such as 10%" in site.cli("rule", "enforce", SSH, "--share", "0.1", status=2).stderr
    assert "on 1 of 2 minions (web1)" in site.cli("rule", "enforce", SSH, "--on", "web1").stdout
    second("203.0.113.100")
    site.await_events(f"sentinel/rule/{SSH}/observed")
    for number in range(3):
        first(source := f"203.0.113.{number}")
        await_blocked(site, ("web1", source))
        site.cli("lease", "release", source)
    site.await_events(f"sentinel/rule/{SSH}/demoted")
    listed = site.cli("rule", "list")
    assert "enforce (staged, demoted)" in listed.stdout and "was released by" in listed.stderr
    assert "which a person released" in site.cli("rule", "readiness", SSH, status=1).stdout
    first(ATTACKER)
    assert "demoted" in until(lambda: site.ask("approval.list"))[0]["why"] and blocked(site) == []

    site.cli("rule", "enforce", SSH)
    second("203.0.113.101")
    await_blocked(site, ("web2", "203.0.113.101"))
    kinds = {each["kind"] for each in site.json("audit", "list", "rule.*")}
    assert kinds >= {"rule.staged", "rule.demoted", "rule.restored"}


@pytest.mark.backend("sqlite", "postgres")
def test_the_client_does_it_all_within_its_role(site):
    enforce_shipped(site, "ssh.yaml")
    scoped = {"rights": ["read", "act"], "minions": "web2", "allow": ["lease.*"]}
    guess = add_minion(site.start_master(api=api.API, roles={"web2s": scoped}))
    guess(ATTACKER)
    guess("10.0.0.9")
    until(lambda: site.ask("approval.list") and blocked(site))
    roles = ("viewer", "web2s", "responder", "admin")
    viewer, outsider, responder, admin = (Client(api.URL, api.new_token(site, r)) for r in roles)
    private, public = viewer.incidents(status="open")
    assert (private.state, public.state) == ("waiting", "contained")

    def only(allowed, refused, act):
        for client in refused:
            with pytest.raises(Refused):
                act(client)
        return act(allowed)

    def handle(act):
        return only(responder, (viewer, outsider), act)

    assert handle(lambda c: c.assign_incident(public.id, "bob")).owner == "bob"
    handle(lambda c: c.comment_on_incident(public.id, "<b>ours</b>"))
    assert handle(lambda c: c.merge_incidents(public.id, private.id)).firings == 2
    handle(lambda c: c.propose_exceptions(public.id, ATTACKER))
    closed = handle(lambda c: c.close_incident(private.id, "benign", "a scan"))
    assert (closed.leases_in_force, closed.approvals_waiting, len(closed.exceptions)) == (1, 1, 2)
    released = handle(lambda c: c.release_incident(public.id))
    assert (released.released, released.denied, blocked(site)) == (1, 1, [])
    id = closed.exceptions[0].id
    assert handle(lambda c: c.accept_exception(id, 60)).state == "accepted"
    assert handle(lambda c: c.withdraw_exception(id)).state == "withdrawn"
    acts = [each.act for each in viewer.incident(private.id).notes]
    assert acts == ["assigned", "commented", "merged", "closed", "released"]
    assert len(site.ask("audit.list", kind="incident.*")) == 5

    assert only(admin, [responder], lambda c: c.stage_rule(SSH, percent=50))["acts_on"] == 1
    draft = f"override: {SSH}\ncount: {{at_least: 6}}"
    assert only(admin, [responder], lambda c: c.compare_rules(draft))["spared"] == [
        "10.0.0.9",
        ATTACKER,
    ]
    with pytest.raises(Refused):
        responder.restore_rule(SSH)
    assert [each.verdict for each in viewer.readiness()] == ["not ready"]
    assert len(viewer.exceptions()) == 1 and viewer.rules()[0].staged == "50% of the minions"
