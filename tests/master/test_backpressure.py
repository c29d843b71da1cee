"""Many minions share the outbox's statements."""

import time
from types import SimpleNamespace

import pytest

from sentinel.control.eventlog import log
from sentinel.control.jobs import lanes, outbox
from sentinel.model.jobs import Job, Result

LARGE, SMALL = 300_000, 400


def test_each_minion_gets_and_answers_only_its_own_jobs(store):
    def enqueue(number, minions, rank=1):
        job, expires = Job(f"{number:020}", "local", "test.ping", [], {}), time.time() + 600
        entries = [lanes.Entry(job.jid, m, "queued", expires, rank=rank) for m in minions]
        outbox.enqueue(tx, job, entries)
        return job.jid

    fleet = [f"m{number:04}" for number in range(1100)]
    with store.transaction() as tx:
        common = enqueue(0, fleet)
        own = [enqueue(number, ["m0003"]) for number in range(1, 900)]
        urgent = enqueue(900, ["m0003"], rank=0)
    pages = outbox.queued_for_each(store, [*fleet, "idle"])
    jids = {minion: [each.job.jid for each in page] for minion, page in pages.items()}
    assert jids == {**{minion: [common] for minion in fleet}, "m0003": [urgent, common, *own[:198]]}

    with store.transaction() as tx:
        outbox.mark_delivered(tx, [(urgent, "m0004"), *((common, m) for m in fleet[:600])])
    assert list(outbox.unreturned_by_each(store, fleet, 0)) == fleet[:600]
    with store.transaction() as tx:
        for minion in fleet[1:]:
            result = Result.of("failed" if minion == "m0005" else "ok", minion)
            outbox.record_returns_later(tx, minion, {common: result, urgent: result})
        outbox.record_returns_later(tx, "m0001", {common: Result("again")})
    states = dict.fromkeys(fleet, "ok") | {"m0000": "delivered", "m0005": "failed"}
    assert outbox.states(store, common) == states
    returns = outbox.returns(store, common, fleet)
    assert {m: data["return"] for m, data in returns.items()} == {m: m for m in fleet[1:]}
    assert list(outbox.returns(store, urgent, fleet)) == ["m0003"]
    assert [event.origin for event in log.read(store, 0).events[:3]] == fleet[1:4]


@pytest.mark.parametrize(("size", "reads"), [(SMALL, 1), (LARGE, 1), (LARGE, 2)])
def test_a_job_that_goes_between_two_reads_is_left_out(store, size, reads):
    job, asked = Job("1" * 20, "local", "test.echo", ["x" * size], {}), []
    with store.transaction() as tx:
        outbox.enqueue(tx, job, [lanes.Entry(job.jid, "m", "queued", time.time() + 600)])

    def query(*words):
        asked.append(rows := store.query(*words))
        if len(asked) == reads:
            with store.transaction() as tx:
                tx.execute("DELETE FROM outbox")
                tx.execute("DELETE FROM jobs")
        return rows

    assert outbox.queued_for_each(SimpleNamespace(query=query), ["m"]) == {}
    assert all(asked[:reads])
