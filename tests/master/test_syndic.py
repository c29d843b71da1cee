"""A central master, a regional one and its minions."""

import time
from contextlib import closing

import msgspec
import pytest

from sentinel.bus import wire
from sentinel.master.syndic.records import (
    PassedEvent,
    PassedGrains,
    PassedLease,
    PassedReturn,
    Roster,
)
from sentinel.model.events import NO_CAUSE
from sentinel.model.jobs import Result
from sentinel.model.leases import Lease
from sentinel.model.names import new_id
from sentinel.model.records import LeaseRecord

from support.health import await_problem
from support.regions import await_forwarded, link_of, region_of, send
from support.secret_manager import SecretManager
from support.site import sentinel, write
from support.waiting import until

ROLE = {
    "members": ["syndic:central"],
    "allow": ["test.*", "cmd.run", "firewall.*", "lease.*", "event.send", "saltutil.kill_job"],
}


def touching(name, match, path, function="cmd.run"):
    return f"""
    name: {name}
    match: {match}
    do:
      it:
        local.{function}:
          - tgt: "{{{{ origin }}}}"
          - arg: ["echo {name} {{{{ data.n }}}} >> {path}"]
    """


def lines(path):
    return sorted(path.read_text().splitlines()) if path.exists() else []


@pytest.fixture
def region(site, machine, backend, request):
    region = region_of(site, machine, "eu", ["eu-*"], syndic_events=["app/*", "sentinel/rule/*"])
    if backend == "postgres":
        server = request.getfixturevalue("postgres")
        region.master.configure(store=server.url(name := server.create()))
        request.addfinalizer(lambda: server.drop(name))
    yield region
    print(logs := region.logs())
    assert "Traceback" not in logs


@pytest.mark.slow
def test_a_region_from_enrolment_to_revocation(site, region, tmp_path):
    ran = tmp_path / "ran"
    site.rule(touching("shared", "app/*", ran), "shared.yaml")
    site.rule(touching("only-central", "app/*", ran), "central.yaml")
    site.rule("{name: held, match: held, do: {it: {local.cmd.run: [tgt: eu-1, arg: [id]]}}}")
    write(site.master.folder / "states/hq/motd.sls", "it: test.nop")
    for name in ("own.sls", "shadowed.sls"):
        write(site.master.folder / "states/hq" / name, "theirs: test.nop")
    for name in ("own.sls", "shadowed/init.sls"):
        write(region.master.folder / "states/hq" / name, "ours: test.nop")
    write(site.master.folder / "states/private.sls", "it: test.nop")
    site.start_master()
    region.start_master(
        roles={"hq": ROLE},
        protected=["198.51.100.7"],
        syndic_finger=site.ask("key.list")[0]["master"],
        syndic_rules=["shared*"],
        syndic_states=["hq/*"],
        rule_budgets={"firewall.block": {"actions": 2}},
    )
    region.minion("eu-1", master_port=4606, grains={"role": "web"})
    region.minion("stray", master_port=4606)

    (key,) = until(lambda: site.list_keys("eu"))
    until(lambda: key["fingerprint"] in link_of(region)["trouble"])
    assert "Central    DOWN since" in region.cli("status").stdout
    site.accept_keys("eu")
    until(lambda: site.ask("status")[0]["minions"].get("eu-1", {}).get("connected"))
    assert site.json("exec", "*", "test.ping") == {"eu-1": True}
    assert list(site.run("role:web", "test.ping", target_type="grain")) == ["eu-1"]
    assert "eu may not speak for stray" in str(site.await_events("sentinel/master/refused"))

    # The region's policy binds the centre.
    refused = site.cli("exec", "eu-1", "file.remove", ran, status=4)
    assert "The region eu refuses: syndic:central may not run file.remove" in refused.stdout

    def block(address):
        return site.run("eu-1", "firewall.block", address, "duration=1h")["eu-1"]

    assert "protected" in block("198.51.100.7")["return"]
    blocked = block("203.0.113.9")
    assert blocked["status"] == "ok"
    assert "2 actions" in block("203.0.113.10")["return"]
    (lease,) = until(lambda: site.json("lease", "list"))
    assert (lease["minion"], lease["id"]) == ("eu-1", blocked["return"]["id"])
    assert lease["jid"] in {each["jid"] for each in site.returns("firewall.block")}
    region.cli("pause", "--rule", "central")
    assert "paused by" in site.run("eu-1", "cmd.run", "true")["eu-1"]["return"]
    site.cli("lease", "release", lease["id"])
    site.fire("held")
    (approval,) = until(lambda: region.ask("approval.list"))
    region.ask("approval.decide", grants=False, ids=[approval["id"]])
    until(lambda: "Denied by" in str(site.returns("cmd.run")))
    region.ask("rules.resume", rule="central")
    site.await_events(f"sentinel/lease/{lease['id']}/ended")
    asked = [e["data"] for e in region.events("sentinel/job/*/new") if "reason" in e["data"]]
    assert {each["user"] for each in asked} == {"syndic:central"}

    # A job is stopped by the id that it has at the centre.
    job = {"client": "local", "function": "cmd.run", "words": ["sleep 600"], "target": "eu-1"}
    jid = site.ask("job.run", **job, wait=False)[0]["jid"]
    until(lambda: "sleep 600" in str(region.run("eu-1", "saltutil.running")))
    site.run("eu-1", "saltutil.kill_job", jid)
    site.await_events(f"sentinel/job/{jid}/ret/eu-1")

    # A rule that is at both levels acts once.
    until(lambda: region.ask("status")[0]["rules"])
    send(region, "app/line", 1)
    send(region, "unchosen", 0)
    until(lambda: len(lines(ran)) == 2)
    await_forwarded(region)
    assert not site.events("unchosen")
    assert not site.events("sentinel/rule/shared/*")
    (fired,), (event,) = site.events("sentinel/syndic/eu/rule/shared/fired"), site.events("app/*")
    assert (fired["origin"], fired["cause"], event["origin"]) == ("eu", event["id"], "eu-1")
    (passed_down,) = [e["data"] for e in region.events("*/new") if "only-central" in str(e)]
    assert passed_down["from_event"] == ["cmd"]
    assert "rule:only-central" in region.cli("explain", passed_down["jid"]).stdout

    results = [{"control": "ssh-root", "title": "No root", "status": "fail"}]
    report = {"baseline": "b", "results": results}
    tag = "sentinel/minion/eu-1/compliance/report"
    region.run("eu-1", "event.send", tag, kwargs={"data": report})
    site.await_events("sentinel/master/compliance/drift")
    assert "ssh-root" in site.cli("compliance", "report", status=None).stdout

    # Broken files leave the last good ones, also through a restart with the centre away.
    site.rule("name: shared\nmatch: [", "shared.yaml")
    write(site.master.folder / "states/hq/motd.sls", "{% if %}")
    refusals = str(region.await_events("sentinel/master/config/refused", 2))
    assert "central rules/shared.yaml" in refusals
    assert "central states/hq/motd.sls" in refusals
    await_problem(region, "central rules/shared.yaml")
    region.master.kill()
    until(lambda: not site.ask("status")[0]["regions"][0]["connected"])
    assert site.run("eu-1", "test.ping")["eu-1"]["status"] == "not_connected"
    job["words"] = [f"echo queued >> {ran}"]
    site.ask("job.run", **job, queue=True, wait=False)
    site.master.stop()
    region.start_master()
    region.await_minion("eu-1")
    send(region, "app/line", 2)
    until(lambda: "shared 2" in lines(ran))

    def states(name):
        return str(region.run("eu-1", "state.apply", name)["eu-1"]["return"])

    assert "test_|-it_" in states("hq.motd")
    assert "test_|-ours_" in states("hq.own")
    assert "test_|-ours_" in states("hq.shadowed")
    assert "test_|-" not in states("private")
    assert link_of(region)["lag"] > 0
    assert "the link to the central master is down" in region.cli("doctor", status=1).stdout

    site.rule(touching("shared", "app/*", ran), "shared.yaml")
    site.start_master()
    expected = ["only-central 1", "only-central 2", "queued", "shared 1", "shared 2"]
    until(lambda: len(lines(ran)) >= len(expected))
    await_forwarded(region)
    assert lines(ran) == expected
    assert not site.events("sentinel/rule/shared/*")

    # A taken rule has the centre's rights, and not those of the region's own rules.
    site.rule(touching("shared", "app/*", ran, "cmd.retcode"), "shared.yaml")
    until(lambda: "cmd.retcode" in str(region.ask("rule.list")))
    send(region, "app/line", 3)
    (refusal,) = region.await_events("sentinel/rule/shared/refused")
    assert "syndic:central may not run cmd.retcode" in refusal["data"]["reason"]
    (site.master.folder / "reactor.d/shared.yaml").unlink()
    until(lambda: not region.ask("status")[0]["rules"])

    site.cli("key", "-d", "eu", "-y")
    until(lambda: not link_of(region)["connected"])
    assert site.ask("status")[0]["minions"] == {}


@pytest.mark.backend("sqlite")
def test_both_sides_must_opt_in_and_a_late_job_expires(site, region, cleanup):
    syndics = site.master.settings["syndics"]
    site.start_master(order_masters=False, syndics={})
    region.start_master(syndic_master=[])
    region.minion("eu-1", master_port=4606)
    region.run("eu-1", "firewall.block", "203.0.113.9", "duration=1h")
    region.fire("app/before-joining")
    region.master.stop()
    region.start_master(syndic_master=["127.0.0.2", "127.0.0.1"], syndic_finger="00" * 32)
    until(lambda: "not syndic_finger" in link_of(region)["trouble"])
    region.master.stop()
    secret, google = "the-regions-own-token", cleanup.enter_context(closing(SecretManager()))
    google.secrets["app"] = [secret.encode()]
    siem = {"type": "splunk", "url": "http://127.0.0.1:8088", "token": {"secret": "gcp:app"}}
    region.master.configure(secrets={"gcp": google.settings})
    region.start_master(syndic_finger=None, forwarders={"siem": siem | {"match": ["none"]}})
    region.fire("app/early", {"line": f"leaked {secret}"})
    site.accept_keys("eu")
    until(lambda: "takes this key for a minion's" in link_of(region)["trouble"])
    site.master.stop()
    site.start_master(order_masters=True, syndics=syndics, job_ttl=1)
    assert [(e["tag"], e["origin"]) for e in site.await_events("app/*")] == [("app/early", "eu")]
    assert "leaked" in (everything := str(site.events()))
    assert secret not in everything
    assert [lease["subject"] for lease in site.ask("lease.list")] == ["203.0.113.9"]
    until(lambda: site.ask("status")[0]["minions"])
    until(lambda: site.run("eu-1", "test.ping")["eu-1"]["status"] == "ok")
    for function in ("cmd.run", "file.read", "state.apply"):
        assert site.run("eu-1", function, "/etc/hostname")["eu-1"]["status"] == "refused"

    assert "pause each there: eu." in site.cli("pause").stdout
    region.master.stop()
    site.run("eu-1", "test.ping", queue=True, wait=False)
    site.await_events("sentinel/job/*/expired/eu-1")


def syndic(accepted_peer):
    peer = accepted_peer("eu").dial()
    peer.send(wire.Hello(wire.VERSION, 60, syndic=True))
    peer.expect(wire.Welcome)
    return peer


def event(minion, tag, **data):
    return PassedEvent(minion, new_id(), tag, data, time.time(), NO_CAUSE)


def test_a_region_speaks_only_for_its_own(site, accepted_peer):
    syndics = {"eu": {"minions": ["eu-*", "both"]}, "us": {"minions": ["us-*", "both"]}}
    site.start_master(order_masters=True, syndics=syndics)
    accepted_peer("eu-direct")
    job = {"client": "local", "function": "test.ping", "target": "eu-direct"}
    jid = site.ask("job.run", **job, queue=True, wait=False)[0]["jid"]
    peer = syndic(accepted_peer)
    others = ["eu-direct", "us-1", "us", "both", "web1"]
    lease = Lease("0" * 12, "firewall", "203.0.113.9", 0, time.time() + 600)
    peer.report(Roster(dict.fromkeys(["eu-1", *others], True)), lane="urgent")
    for other in others:
        peer.report(
            event(other, "app/forged"),
            PassedReturn(other, jid, Result(True)),
            PassedLease(other, LeaseRecord("started", lease, 0)),
            PassedGrains(other, {"forged": True}),
            event(None, "app/own", id=other),
            event("eu-1", f"sentinel/beacon/{other}/x", id=other),
        )
    repeated = event("eu-1", "app/once")
    peer.report(repeated, PassedReturn("eu-1", jid, Result(True)), b"\xc1", repeated)
    peer.report(repeated, event(None, "sentinel/key", act="accept"), msgspec.msgpack.encode({}))

    assert list(site.ask("status")[0]["minions"]) == ["eu-1", "eu-direct"]
    seen = [(e["tag"], e["origin"], e["data"]["id"]) for e in site.events("app/*")]
    assert seen == [("app/own", "eu", "eu")] * len(others) + [("app/once", "eu-1", "eu-1")]
    assert not site.events("sentinel/beacon/*") + site.events("sentinel/lease/*")
    assert {e["data"]["id"] for e in site.events("sentinel/syndic/eu/*")} == {"eu", "eu-1"}
    assert not site.returns("test.ping")
    assert not peer.jobs
    assert "no accepted minion" in site.cli("exec", "-G", "forged:*", "test.ping", status=3).stderr


@pytest.mark.backend("sqlite")
def test_a_region_over_its_quota_waits(site, accepted_peer):
    quota = {"storage": 1000, "period": "1d"}
    site.start_master(order_masters=True, syndics={"eu": {"minions": ["eu-*"], "quota": quota}})
    peer = syndic(accepted_peer)
    peer.report(*(event("eu-1", "app/first") for _ in range(20)))
    peer.post(event("eu-1", "app/second"))
    peer.report(event("eu-1", "app/urgent"), lane="urgent")
    assert {each["tag"] for each in site.events("app/*")} == {"app/first", "app/urgent"}
    assert [each["data"]["id"] for each in site.events("sentinel/master/slowed")] == ["eu"]


@pytest.mark.backend("sqlite")
def test_what_a_region_sends_again_takes_none_of_its_storage(site, accepted_peer):
    quota = {"storage": "20KiB"}
    site.start_master(order_masters=True, syndics={"eu": {"minions": ["eu-*"], "quota": quota}})
    peer, kept = syndic(accepted_peer), [event("eu-1", "app/kept") for _ in range(20)]
    for _ in range(12):
        peer.report(*kept)
    assert not site.events("sentinel/master/slowed")
    peer.report(PassedGrains("eu-1", {"text": "x" * 30_000}))
    assert len(site.events("sentinel/master/slowed")) == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("order_masters: true", "order_masters and syndics go together"),
        ("syndic_master: hq", "syndic_master needs syndic_id"),
        ("order_masters: true\nsyndics:\n  eu: {}", "master:3: syndics: minions is missing"),
    ],
)
def test_half_a_set_up_is_refused(tmp_path, text, complaint):
    write(tmp_path / "master", text)
    done = sentinel("-c", tmp_path, "check", status=2)
    assert complaint in done.stdout + done.stderr
