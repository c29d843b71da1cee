"""Replay, absence and explain, against a real master."""

import json
import random
import time

from support.peers import event
from support.site import append, failed_login, json_lines, write
from support.waiting import until

NOTE = "do: {it: {caller.test.echo: [arg: ['{{ data.n }} {{ window.count }}']]}}"
RULES = f"""
    name: count
    match: [a, b]
    count: {{at_least: 3, within: 20, by: [data.key], distinct: data.user}}
    cooldown: 15
    {NOTE}
    ---
    name: sequence
    sequence: {{steps: [{{match: a, at_least: 2}}, {{match: b}}], within: 30, by: [data.key]}}
    {NOTE}
    """


def test_live_replayed_and_restarted_runs_give_the_same_actions(site, accepted_peer, tmp_path):
    site.rule(RULES)
    site.start_master()
    chance, peers = random.Random(6), [accepted_peer(name) for name in ("web1", "web2")]
    fields = [
        (
            chance.choice("aab"),
            chance.randrange(3),
            chance.randrange(5),
            n * 2 + chance.uniform(-9, 9),
        )
        for n in range(300)
    ]

    def run(peer, offset, crashes):
        peer.connect()
        for n, (tag, key, user, instant) in enumerate(fields):
            data = {"n": n, "key": f"{peer.name} {key}", "user": user}
            peer.report(event(tag, data, offset + instant))
            if chance.random() < crashes:
                site.master.kill()
                site.start_master()
                peer.connect()
        site.fire("b", {"n": "end"})
        until(lambda: site.json("explain", site.fire("other"))["judged"] or None, step=0.2)
        fired = [e["data"] for e in site.events("*/fired") if e["data"]["origin"] == peer.name]
        return [(each["rule"], each["actions"][0]["arg"]) for each in fired]

    live = run(peers[0], 1e9, 0)
    assert len(live) > 40
    assert run(peers[1], 1e9, 0.02) == live
    stored = site.cli("rule", "replay", "--since", "start").stdout
    events = write(tmp_path / "events", "\n".join(map(json.dumps, site.events("[ab]"))))
    site.master.stop()
    for output in (stored, site.cli("rule", "replay", events).stdout):
        assert [(each["rule"], each["arg"]) for each in json_lines(output)] == live * 2


def test_absence_fires_once_per_gap_and_not_for_the_masters_own(site):
    site.rule(
        """
        name: silent
        match: beat
        absent: {for: 2s, by: [data.who]}
        do: {it: {caller.test.echo: [arg: ['{{ data.who }}']]}}
        """
    )
    site.start_master()
    site.fire("beat", {"who": "once"})
    assert [each["return"] for each in site.await_returns("test.echo")] == ["once"]
    beats = [site.fire("beat", {"who": who}) for who in ("gone", "alive")]
    until(lambda: site.ask("explain", id=beats[1])[0]["judged"])
    site.master.kill()
    overdue = time.time() + 2.5
    until(lambda: time.time() > overdue)
    site.start_master()
    until(
        lambda: site.fire("beat", {"who": "alive"}) and len(site.returns("test.echo")) > 1, step=0.1
    )
    assert [each["return"] for each in site.returns("test.echo")] == ["once", "gone"]


def test_explain_leads_from_log_line_to_undo_and_says_why_not(site, tmp_path):
    append(log := tmp_path / "auth.log", "start")
    site.rule(
        """
        name: block
        match: sentinel/beacon/*/ssh_auth/failed
        count: {at_least: 5, within: 60s, by: [data.source]}
        cooldown: 1h
        do: {it: {local.firewall.block: [tgt: "{{ origin }}", arg: ["{{ data.source }}"]]}}
        ---
        {name: picky, match: "*/failed", where: data.user == 'x', do: {it: caller.test.ping}}
        ---
        {name: elsewhere, match: "*/failed", minions: db*, do: {it: caller.test.ping}}
        """
    )
    site.start_master().minion(beacons={"ssh_auth": {"file": str(log)}})
    append(log, *(failed_login("203.0.113.9", port) for port in range(4000, 4006)))
    events = site.await_events("*/ssh_auth/failed", 6)
    (returned,) = site.await_returns("firewall.block")
    site.cli("lease", "release", "203.0.113.9")
    site.await_events("sentinel/lease/*/ended")

    fourth = site.cli("explain", events[3]["id"]).stdout
    for said in ("block: 4 of 5 within 60s", "not true: data.user == 'x'", "web1 is not in db*"):
        assert said in fourth
    assert "rule block fired" in fourth
    assert "block: cooldown" in site.cli("explain", events[5]["id"]).stdout
    for id in (returned["jid"], returned["return"]["id"], events[4]["id"]):
        told = site.cli("explain", id).stdout
        steps = ["port 4004", "block fired", "port 4000", "firewall.block", "started", "released"]
        assert sorted(steps, key=told.index) == steps
    assert "No rule matched" in until(lambda: site.cli("explain", site.fire("odd")).stderr)
    site.cli("explain", "0" * 32, status=3)
    by_hand = site.json("exec", "web1", "firewall.block", "203.0.113.7")["web1"]
    assert "firewall.block on web1: ok" in site.cli("explain", by_hand["id"]).stdout
