"""When a problem opens its ticket, and what the master makes of a minion's reports."""

import time
from types import SimpleNamespace

import msgspec
import pytest

from sentinel.control import problems
from sentinel.control.access.keyring import Keyring
from sentinel.control.eventlog import log
from sentinel.control.jobs import outbox
from sentinel.control.jobs.submit import Submitter
from sentinel.control.report_intake import store_if_report
from sentinel.core.config.loader import load_master
from sentinel.core.problems import MAX_PER_MINION, open_problems, report_on_minion
from sentinel.master.health import problem_tickets
from sentinel.master.operations.upstream import open_fleet
from sentinel.model.errors import Invalid
from sentinel.model.events import master_event
from sentinel.model.jobs import Result
from sentinel.model.names import MASTER
from sentinel.model.problems import problem
from sentinel.model.records import EventRecord

FAILED = problem("sudo", "no log", grace=20)


class Master:
    """The real store and job queue, under a clock that the test moves."""

    def __init__(self, store, folder, monkeypatch):
        self.store, self.connected, self.now = store, {"web1"}, 0
        clock = SimpleNamespace(monotonic=lambda: self.now, time=time.time)
        monkeypatch.setattr(problem_tickets, "time", clock)
        submitter = Submitter(open_fleet(load_master(folder), store, Keyring(store, 10)))
        self.tickets = problem_tickets.ProblemTickets(store, submitter, self.connected)

    def hear(self, *found):
        data = msgspec.to_builtins({"problems": [("beacon sudo", each) for each in found]})
        return self.take(master_event(problems.report_tag("web1"), data, origin="web1"))

    def take(self, event):
        with self.store.transaction() as tx:
            store_if_report(tx, event)
            log.append(tx, event)
        return event

    def jobs_in(self, seconds):
        functions = []
        for _ in range(seconds):
            self.now += 1
            self.tickets.step(open_problems(self.store))
            for queued in outbox.queued_alerts(self.store, 200):
                functions.append(queued.job.function)
                with self.store.transaction() as tx:
                    outbox.record_returns(tx, MASTER, {queued.job.jid: Result(None)})
        return functions


@pytest.fixture
def master(store, tmp_path, monkeypatch):
    return Master(store, tmp_path, monkeypatch)


def test_a_failure_around_a_reboot_opens_no_ticket(master):
    master.hear(FAILED)
    assert master.jobs_in(5) == []
    master.connected.clear()
    assert master.jobs_in(60) == []
    master.connected.add("web1")
    assert master.jobs_in(5) == []
    master.hear()
    assert master.jobs_in(30) == []


def test_a_problem_that_comes_and_goes_has_one_ticket(master):
    jobs = []
    for _ in range(10):
        master.hear(FAILED)
        jobs += master.jobs_in(5)
        master.hear()
        jobs += master.jobs_in(5)
    assert (jobs, master.jobs_in(30)) == (["ticket.open"], ["ticket.close"])
    assert not master.store.query("SELECT 1 FROM problem_tickets")


def test_a_new_reason_is_added_to_the_ticket(master):
    for reason in ("no log", "no permission"):
        master.hear(problem("sudo", reason))
        assert master.jobs_in(5) == ["ticket.open"]
    assert master.store.query("SELECT ticket FROM problem_tickets") == [("blind-web1-sudo",)]


def test_a_report_that_comes_again_or_is_malformed_changes_nothing(master):
    first = master.hear(FAILED)
    master.hear()
    master.take(first)
    with pytest.raises(Invalid, match="health problems"):
        master.hear(*(problem(str(n), "many") for n in range(MAX_PER_MINION + 1)))
    assert open_problems(master.store) == []


def test_a_minion_with_very_many_problems_says_how_many(master, minion_store, spool):
    report_on_minion(minion_store, spool, "x", [problem(str(n), "a") for n in range(500)])
    (body,) = spool.read("urgent", 0).records
    master.take(msgspec.msgpack.decode(body, type=EventRecord).as_event("web1"))
    reasons = [each.problem.reason for each in open_problems(master.store)]
    assert len(reasons) == MAX_PER_MINION and "it has 451 further problems" in reasons
