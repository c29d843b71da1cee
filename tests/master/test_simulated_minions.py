"""The benchmarks' simulated minions, against a real master."""

import resource
from contextlib import closing

import psutil

from support.project import PROJECT
from support.waiting import until

MINIONS = 40


def test_a_swarm_floods_runs_jobs_and_outlasts_a_crash(site, cleanup, monkeypatch):
    def all_are_back():
        return (counts := swarm.counts())["connected"] == MINIONS and not counts["backlog"]

    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    from swarm import Habits, Swarm

    site.rule(
        "{name: alerts, match: '*/log/*', where: data.level == 'alert', do: {it: caller.test.ping}}"
    )
    # Too few descriptors for this fleet, unless the master raises the limit.
    site.master.start(prefix=("prlimit", f"--nofile={MINIONS + 10}:"))
    until(site.is_up)
    soft, hard = psutil.Process(site.master.process.pid).rlimit(resource.RLIMIT_NOFILE)
    assert soft == hard
    swarm = Swarm(Habits(acceptance_wait_time=0.2, reconnect_max=0.3))
    cleanup.enter_context(closing(swarm)).grow(MINIONS)
    until(lambda: len(site.list_keys()) == MINIONS)
    site.accept_keys("*")
    until(all_are_back)
    returns = site.run("*", "test.ping", timeout=60)
    assert [each["return"] for each in returns.values()] == [True] * MINIONS

    swarm.flood(4)
    site.await_events("sentinel/rule/alerts/fired")
    site.master.kill()
    swarm.flood(0)
    swarm.emit(3)
    site.start_master()
    until(all_are_back, timeout=60)
    work, origins = swarm.work(), [event["origin"] for event in site.events("sentinel/beacon/*")]
    assert {name: (origins.count(name), 1) for name in work} == work
    alerts = sum(events // 1000 for events, _ in work.values())
    assert len(site.await_events("sentinel/rule/alerts/fired", alerts)) == alerts
    assert not swarm.counts()["forgotten"]
