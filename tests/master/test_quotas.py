"""A minion that sends too much is slowed, and no other is."""

import time

import pytest

from sentinel.bus import wire
from sentinel.core.config.settings import Quota
from sentinel.master.intake.quotas import Quotas
from sentinel.model.records import SpoolPosition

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
