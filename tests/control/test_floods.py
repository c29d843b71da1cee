"""What a firing costs, which job goes next, and what a pause does, when much is queued."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from sentinel.control import lease_records
from sentinel.control.eventlog import index, log, retention
from sentinel.control.guards import budgets
from sentinel.control.jobs import outbox, recalls
from sentinel.control.jobs.approval_queue import BATCH
from sentinel.core.workers import Workers
from sentinel.master import job_runner
from sentinel.master.reactor import verdicts
from sentinel.model.errors import Invalid
from sentinel.model.jobs import Result
from sentinel.model.leases import Lease
from sentinel.model.records import LeaseRecord

from support.control import Control, address
from support.waiting import until

BLOCK = "block: {local.firewall.block: [tgt: '{{ origin }}', arg: ['{{ data.address }}']]}"
TICKET = (
    "ticket: {runner.ticket.open: [title: 'From {{ data.address }}', key: '{{ data.address }}']}"
)
RELEASE = "it: {local.lease.release: [tgt: web1, arg: ['{{ data.address }}']]}"


def rules(**actions):
    return "\n---\n".join(f"{{name: {n}, match: {n}, do: {{{do}}}}}" for n, do in actions.items())


def calls(jobs):
    return [(job.function, *job.args) for job in jobs]


def report_leases(control, jobs, minion="web1"):
    """What a minion sends after it has run these blocks."""
    now = time.time()
    with control.store.transaction() as tx:
        for job in jobs:
            lease = Lease(job.jid[:12], "firewall", job.args[0], now, now + 600, job.cause, job.jid)
            lease_records.record_change(tx, minion, LeaseRecord("started", lease, now))
        outbox.record_returns_later(tx, minion, {job.jid: Result(None) for job in jobs})


@contextmanager
def counting(store):
    """Count the statements of SQLite's writer, and its steps in hundreds."""
    counts, db = {"statements": 0, "steps": 0}, store._writer._db
    db.set_trace_callback(lambda _: counts.update(statements=counts["statements"] + 1))
    db.set_progress_handler(lambda: counts.update(steps=counts["steps"] + 1), 100)
    yield counts
    db.set_trace_callback(None)
    db.set_progress_handler(None, 0)


@pytest.mark.backend("sqlite")
def test_a_firing_shares_its_statements_and_costs_no_more_after_many(store, tmp_path):
    rule = (
        f"{{name: r, match: r, budget: {{actions: 9000, minions: 5}}, do: {{{BLOCK}, {TICKET}}}}}"
    )
    control, costs = Control(store, tmp_path, rule), []
    for start in range(0, 1200, 200):
        with counting(store) as cost:
            control.attack("r", range(start, start + 200))
            report_leases(control, jobs := control.take_all())
        control.write_alerts()
        costs.append(cost)
        assert len(jobs) == 200
    assert costs[-1]["statements"] < 200 and costs[-1]["steps"] < 1.1 * costs[1]["steps"]
    assert len(control.events("/folded")) == 1180


def test_a_budget_counts_exactly_as_the_clock_moves_both_ways(store, tmp_path, monkeypatch):
    rule = f"{{name: r, match: r, budget: {{actions: 99, per: 100s}}, do: {{{BLOCK}}}}}"
    control, began = Control(store, tmp_path, rule), time.time()

    def spent_at(seconds, numbers=()):
        monkeypatch.setattr(time, "time", lambda: began + seconds)
        control.attack("r", numbers)
        with store.transaction() as tx:
            return budgets.Usage(tx, "rule r").actions()

    assert [spent_at(0, range(5)), spent_at(60, range(5, 8)), spent_at(120)] == [5, 8, 3]
    assert [spent_at(90), spent_at(-200, [8]), spent_at(120)] == [8, 9, 3]
    with store.transaction() as tx:
        outbox.record_returns(tx, "web1", {job.jid: Result(None) for job in jobs_in(store)})
    monkeypatch.setattr(time, "time", lambda: began + 170)
    budgets.prune(store)
    assert (store.query("SELECT * FROM spending"), spent_at(170, [9])) == ([], 1)


def jobs_in(store):
    return outbox.find_each(store, (jid for (jid,) in store.query("SELECT jid FROM jobs"))).values()


def test_a_budget_of_minions_counts_those_under_containment_now(store, tmp_path):
    rule = f"{{name: r, match: r, budget: {{minions: 2}}, do: {{{BLOCK}}}}}"
    control = Control(store, tmp_path, rule, minions=["a", "b", "c", "d"])
    for number, minion in enumerate("aab"):
        control.fire("r", {"address": address(number)}, origin=minion)
    report_leases(control, control.take_all("a"), "a")
    with store.transaction() as tx:
        outbox.record_returns(tx, "b", {job.jid: Result(None) for job in jobs_in(store)})
    for number, minion in enumerate("cad", 10):
        control.fire("r", {"address": address(number)}, origin=minion)
    assert [len(control.take_all(minion)) for minion in "cad"] == [1, 1, 0]


def test_a_rule_for_a_whole_fleet_takes_several_transactions(store, tmp_path):
    fleet, commits = [f"m{number}" for number in range(300)], []
    control = Control(store, tmp_path, rules(r=BLOCK.replace("{{ origin }}", "*")), fleet)
    store.listen(outbox.TOPIC, commits.append)
    control.attack("r", range(10))
    assert (len(commits), outbox.count_open(store)["queued"]) == (3, 3000)
    assert [job.args[0] for job in control.take_all("m7")] == list(map(address, range(10)))


def test_equal_blocks_in_one_page_merge(store, tmp_path):
    control = Control(store, tmp_path, rules(r=BLOCK))
    control.attack("r", [1, 2, 1])
    control.attack("r", [2])
    assert (len(control.take_all()), len(control.events("/merged/web1"))) == (2, 2)


def test_a_page_is_shared_and_each_rule_keeps_its_order(store, tmp_path):
    control = Control(store, tmp_path, rules(flood=BLOCK, ssh=BLOCK))
    control.attack("flood", range(600))
    control.attack("ssh", [1000])
    control.run("test.ping")
    control.run("lease.release", "192.0.2.1")
    first = control.take_page()
    assert calls(first)[:3] == [
        ("lease.release", "192.0.2.1"),
        ("firewall.block", address(0)),
        ("firewall.block", address(1000)),
    ]
    assert ("test.ping",) in calls(first)
    flood = [job.args[0] for job in first + control.take_all() if job.cause.rule == "flood"]
    assert flood == [address(n) for n in range(600)]


@pytest.mark.parametrize("by", ["a rule", "a person"])
def test_the_jobs_for_one_subject_keep_their_order_across_rules(store, tmp_path, by):
    later = BLOCK.replace("}']", "}', 1h]")
    control = Control(store, tmp_path, rules(flood=BLOCK, free=RELEASE, again=later))
    control.attack("flood", range(600))
    if by == "a rule":
        control.attack("free", [*range(2000, 2300), 599])
    else:
        control.run("lease.release", address(599))
    control.attack("again", [599])
    assert [each for each in calls(control.take_all()) if each[1] == address(599)] == [
        ("firewall.block", address(599)),
        ("lease.release", address(599)),
        ("firewall.block", address(599), "1h"),
    ]


def test_a_rule_that_releases_everything_overtakes_no_block_and_is_not_overtaken(store, tmp_path):
    free = "it: {local.lease.release_all: [tgt: web1]}"
    control = Control(store, tmp_path, rules(flood=BLOCK, free=free, ssh=BLOCK))
    control.attack("flood", range(300))
    control.attack("free", [0])
    control.attack("ssh", [1000])
    assert [job.cause.rule for job in control.take_all()] == ["flood"] * 300 + ["free", "ssh"]


def test_a_runner_that_comes_between_the_queries_of_two_lanes_is_not_skipped(store, tmp_path):
    control = Control(store, tmp_path, rules(a="it: caller.test.ping", b="it: caller.test.ping"))

    def fire_both():
        control.attack("a", [0])
        control.attack("b", [0])

    def query(sql, *params):
        if "b" in params:
            fire_both()
        return store.query(sql, *params)

    fire_both()
    first = outbox.queued_runners(SimpleNamespace(query=query), 0, 10)
    rest = outbox.queued_runners(store, first[-1][0], 10)
    assert [lane for _, lane in first + rest] == ["a", "b", "a", "b"]


def test_the_alerts_of_rules_take_turns(store, tmp_path):
    control = Control(store, tmp_path, rules(flood=TICKET, ssh=TICKET))
    control.attack("flood", range(300))
    control.attack("ssh", [1000])
    control.write_alerts()
    assert [each.data["rule"] for each in control.events("/opened")][:2] == ["flood", "ssh"]


def test_slow_runners_of_one_rule_leave_threads_for_another(store, tmp_path, monkeypatch, cleanup):
    ping = "it: caller.test.ping"
    control, may_end = Control(store, tmp_path, rules(slow=ping, quick=ping)), threading.Event()
    run_job = job_runner.run_job

    def run_when_allowed(workers, job, *args, **options):
        assert job.cause.rule == "quick" or may_end.wait(60)
        run_job(workers, job, *args, **options)

    monkeypatch.setattr(job_runner, "run_job", run_when_allowed)
    cleanup.callback((workers := Workers()).stop)
    cleanup.callback(may_end.set)
    control.attack("slow", range(40))
    job_runner.MasterJobRunner(control.services, workers, control.tickets).start()
    control.attack("quick", [0])
    assert until(lambda: control.events("/ret/_master"))[0].data["rule"] == "quick"
    may_end.set()
    until(lambda: len(control.events("/ret/_master")) == 41)


def test_a_pause_stops_a_long_queue_at_once_and_its_approvals_follow(store, tmp_path):
    control = Control(store, tmp_path, rules(r=f"{BLOCK}, {TICKET}", free=RELEASE))
    control.attack("r", range(BATCH + 50))
    control.attack("free", [5000])
    control.run("test.ping")
    assert control.ask("rules.pause")[0]["held"] == 2 * (BATCH + 50)
    assert (control.ask("approval.list"), outbox.queued_alerts(store, 10)) == ([], [])
    control.ask("rules.resume")
    control.attack("r", [6000])
    assert sorted(calls(control.take_all())) == [
        ("firewall.block", address(6000)),
        ("lease.release", address(5000)),
        ("test.ping",),
    ]

    control.submitter.approvals.finish_bulk_work(store)
    (storm,) = control.ask("approval.list")
    assert storm["storm"] == {"approvals": BATCH + 50, "actions": 2 * (BATCH + 50)}
    assert (recalls.unfinished(store), control.take_all()) == ([], [])
    control.ask("approval.decide", grants=True, ids=[storm["id"]])
    assert [job.args[0] for job in control.take_all()] == list(map(address, range(BATCH + 50)))


@pytest.mark.backend("sqlite")
def test_the_transaction_of_a_pause_does_not_grow_with_the_queue(store, tmp_path):
    control, costs = Control(store, tmp_path, rules(r=BLOCK)), []
    for numbers in (range(300), range(300, 1500)):
        control.attack("r", numbers)
        with counting(store) as cost:
            control.ask("rules.pause")
        control.ask("rules.resume")
        costs.append(cost)
    assert costs[1]["statements"] == costs[0]["statements"] and costs[1]["steps"] < 20


def test_a_recall_names_the_minions_of_one_rule_and_holds_only_its_jobs(store, tmp_path):
    control = Control(store, tmp_path, rules(bad=BLOCK, good=BLOCK), minions=list("abcd"))
    for number, (rule, minion) in enumerate([*(("bad", m) for m in "abc"), ("good", "d")]):
        control.fire(rule, {"address": address(number)}, origin=minion)
    report_leases(control, control.take_all("a"), "a")
    control.take_all("b")
    assert control.ask("rules.recall", rule="bad") == [["a", "b", "c"]]
    assert [len(control.take_all(minion)) for minion in "cd"] == [0, 1]


def test_leases_are_listed_in_pages(store, tmp_path):
    control = Control(store, tmp_path, rules(r=BLOCK))
    control.attack("r", range(520))
    report_leases(control, control.take_all())
    (first,) = control.ask("lease.page", limit=260)
    (second,) = control.ask("lease.page", limit=260, cursor=first["next"])
    assert first["items"] + second["items"] == (listed := control.ask("lease.list"))
    assert (len({each["subject"] for each in listed}), second["next"]) == (520, None)
    assert lease_records.count_by_kind(store, ()) == {"firewall": 520}
    with pytest.raises(Invalid, match="not a cursor"):
        control.ask("lease.page", cursor="nonsense")


@pytest.mark.backend("sqlite")
def test_the_size_limit_of_the_log_includes_its_verdicts(store, tmp_path):
    untrue = "{name: r%d, match: t, where: 'data.n == \"%s\"', do: {it: caller.test.ping}}"
    control = Control(store, tmp_path, "\n---\n".join(untrue % (n, "x" * 60) for n in range(15)))
    limit = 1 << 20
    for _ in range(12):
        control.fire("t", *[{"n": 1}] * 150)
        while index.catch_up(store):
            pass
        retention.prune(store, 0, limit)
        verdicts.prune(store, retention.oldest_kept(store))
    ((in_verdicts,),) = store.query("SELECT SUM(LENGTH(body)) FROM verdicts")
    assert limit / 2 < log.head(store) - log.tail(store) + in_verdicts < limit * 1.3
