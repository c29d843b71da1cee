"""A minion that sends too much is slowed, and no other is."""

import time

import pytest

from sentinel.bus import wire
from sentinel.core.config.settings import Quota
from sentinel.master.intake.quotas import Quotas
from sentinel.model.jobs import Result
from sentinel.model.leases import Lease
from sentinel.model.names import new_id
from sentinel.model.records import LeaseRecord, ReturnRecord, SpoolPosition

from support.peers import event


@pytest.mark.backend("sqlite")
def test_a_flood_waits_for_credit_and_all_of_it_arrives(site, accepted_peer):
    site.start_master(minion_quota={"rate": 200, "burst": 100, "storage": "250KiB"})
    loud, quiet = accepted_peer("loud"), accepted_peer("quiet").connect()
    began = time.monotonic()
    for _ in range(4):
        # A new connection has new credit, but the same quota.
        loud.connect().report(*(event("flood") for _ in range(100)))
    assert time.monotonic() - began >= 1
    assert len(site.events("flood")) == 400
    # A batch that is broken off after some of its slices is neither acknowledged nor doubled.
    again = [event("again") for _ in range(100)]
    loud.post(*again)
    site.await_events("again")
    marks = loud.connect().welcome.marks
    assert (marks["events"].seq == 500) == (len(site.events("again")) == 100)
    loud.report(*again)
    assert len(site.events("again")) == 100

    loud.report(event("large", {"text": "x" * 300_000}), lane="urgent")
    loud.post(event("held"), lane="urgent")
    loud.report(event("other lane"))
    quiet.report(event("heard"), lane="urgent")
    assert site.events("held") == []
    told = [tuple(each["data"].values()) for each in site.events("sentinel/master/slowed")]
    assert told == [("loud", "events", "rate"), ("loud", "urgent", "storage")]


def test_what_a_restored_minion_sends_again_takes_none_of_its_storage(site, accepted_peer):
    site.start_master(minion_quota={"storage": "100KiB"})
    peer, now = accepted_peer("restored"), time.time()
    kept = [event("kept") for _ in range(20)]
    for number in range(20):
        lease = Lease(f"{number:012x}", "firewall", f"203.0.113.{number}", now, now + 600)
        kept += [LeaseRecord("started", lease, now), ReturnRecord(new_id(), Result(True))]
    for _ in range(12):
        peer.connect().report(*kept[:30], lane="urgent")
        peer.report(*kept[30:], lane="urgent")
    assert len(site.events("kept")) == 20
    assert not site.events("sentinel/master/slowed")
    # Repeats do not make the new records beside them free.
    peer.connect().report(*kept, event("large", {"text": "x" * 100_000}), lane="urgent")
    assert len(site.events("sentinel/master/slowed")) == 1


def test_storage_that_is_used_outlasts_a_restart_but_not_a_failed_commit(store):
    quota = Quota(storage=1000, period=100)
    quotas, batch = (
        Quotas(store, quota),
        wire.Batch("events", SpoolPosition("0" * 16, 1), [bytes(1300)]),
    )
    with pytest.raises(KeyError), store.transaction() as tx:
        quotas.charge(tx, "web1", batch)
        raise KeyError
    assert quotas.open_at("web1", "events") < time.monotonic()
    with store.transaction() as tx:
        quotas.charge(tx, "web1", batch)
    for each in (quotas, Quotas(store, quota)):
        assert each.open_at("web1", "events") - time.monotonic() == pytest.approx(50, abs=5)
