"""Regions with several masters on either side, and a region of a region."""

import pytest

from support.regions import await_forwarded, link_of, region_of, send
from support.site import owners
from support.waiting import until

pytestmark = pytest.mark.backend("postgres")

A, B = "127.0.0.1", "127.0.0.2"
ROLES = {"hq": {"members": ["syndic:central"], "allow": ["test.*", "firewall.*", "lease.*"]}}
PASSING = {"syndic_events": ["app/*"], "roles": ROLES}


@pytest.fixture
def region(site, machine, postgres):
    region = region_of(site, machine, "eu", ["eu-*"], master_id="a", **PASSING)
    region.master.configure(store=postgres.url(name := postgres.create()))
    yield region
    postgres.drop(name)
    print(logs := region.logs())
    assert "Traceback" not in logs


def await_reach(site, minion):
    until(lambda: site.ask("status")[0]["minions"].get(minion, {}).get("connected"))
    until(lambda: site.run(minion, "test.ping", timeout=2)[minion]["status"] == "ok", step=0.1)


def numbers(site, count):
    return [event["data"]["n"] for event in site.await_events("app/*", count)]


def test_the_link_outlives_a_master_at_either_end(site, region):
    site.start_master(master_id="a")
    centre = site.twin("b", interface=B).start_master()
    region.start_master(syndic_master=[A, B])
    site.accept_keys("eu")
    spare = region.twin("b", interface=B).start_master()
    region.minion("eu-1", master=[A, B], master_port=4606)
    # Through the master at each end that does not hold the link.
    await_reach(centre, "eu-1")
    spare.await_minion("eu-1")
    send(spare, "app/line", 1)

    region.master.kill()
    spare.await_minion("eu-1")
    send(spare, "app/line", 2)
    await_reach(site, "eu-1")
    site.master.kill()
    send(spare, "app/line", 3)
    until(lambda: link_of(spare)["master"] == B)
    await_reach(centre, "eu-1")
    await_forwarded(spare)
    assert numbers(centre, 3) == [1, 2, 3]


def test_an_owner_that_lacks_the_link_keeps_its_place(site, region):
    site.start_master()
    region.start_master()
    site.accept_keys("eu")
    await_forwarded(region)
    spare = region.twin("b", interface=B, syndic_master=[]).start_master()
    region.master.stop()
    until(lambda: owners(spare) == {"b": True})
    spare.await_events("sentinel/master/took_over")
    spare.fire("app/line", {"n": 1})
    spare.master.stop()
    region.start_master()
    assert numbers(site, 1) == [1]


def test_masters_of_a_region_with_different_keys_are_reported(region):
    region.start_master()
    spare = region.twin("b", interface=B)
    (spare.master.keys / "syndic.key").unlink()
    spare.start_master()
    (differs,) = region.await_events("sentinel/master/differs")
    assert differs["data"] == {"name": "b", "what": "syndic.key"}


@pytest.mark.backend("sqlite")
def test_a_region_may_have_regions(site, machine):
    middle = region_of(site, machine, "eu", ["eu-*"], **PASSING)
    lower = region_of(middle, machine, "north", ["eu-*"], syndic_master_port=4606, **PASSING)
    lower.master.configure(publish_port=4705, ret_port=4706)
    block = "{it: {local.firewall.block: [tgt: eu-1, arg: [203.0.113.9, 1h]]}}"
    site.rule(f"{{name: at-the-top, match: app/line, do: {block}}}")
    for each in (site, lower):
        each.rule("{name: at-both-ends, match: app/line, do: {it: caller.test.ping}}", "both.yaml")
    for each in (site, middle, lower):
        each.start_master()
    site.accept_keys("eu")
    middle.accept_keys("north")
    lower.minion("eu-1", master_port=4706)
    await_reach(site, "eu-1")

    send(lower, "app/line", 1)
    (blocked,) = site.await_returns("firewall.block")
    (lease,) = until(lambda: site.ask("lease.list"))
    assert (blocked["status"], lease["minion"], lease["jid"]) == ("ok", "eu-1", blocked["jid"])
    site.cli("lease", "release", lease["id"])
    site.await_events(f"sentinel/lease/{lease['id']}/ended")
    assert numbers(site, 1) == [1]
    assert lower.events("sentinel/rule/at-both-ends/fired")
    assert not site.events("sentinel/rule/at-both-ends/*")
    assert "Traceback" not in middle.logs() + lower.logs()
