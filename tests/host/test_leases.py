"""Lease bookkeeping under crashes and clock changes. The firewall tests use real nftables."""

import time

import pytest

from sentinel.host.containment import lease_store
from sentinel.host.containment.enforcer import PartialFailure, RebuildingEnforcer
from sentinel.host.containment.lease_manager import LeaseManager
from sentinel.model.errors import Refused, SentinelError
from sentinel.plugin.context import JobInfo, LeaseTerms


class Crash(BaseException):
    pass


class Recorder(RebuildingEnforcer):
    def __init__(self):
        self.held, self.fault = {}, None

    def check_allowed(self, subject):
        pass

    def rebuild(self, wanted):
        fault, self.fault = self.fault, None
        if fault:
            raise fault
        self.held = wanted

    def drift(self, wanted):
        return None if wanted.keys() == self.held.keys() else "it differs"


@pytest.fixture
def host():
    return Recorder()


@pytest.fixture
def leases(minion_store, spool, tmp_path, host):
    return LeaseManager(minion_store, spool, "web1", tmp_path / "lock", {"kind": host})


@pytest.fixture
def step_clock(monkeypatch):
    def step(wall=0, boot=0):
        wall_clock, boot_clock = time.time, lease_store.boot_clock
        monkeypatch.setattr(time, "time", lambda: wall_clock() + wall)
        monkeypatch.setattr(lease_store, "boot_clock", lambda: boot_clock() + boot)

    return step


def hold(leases, seconds=600, jid=None):
    return leases.hold("kind", "subject", LeaseTerms(seconds), JobInfo(jid))


@pytest.mark.parametrize(("wall", "boot"), [(601, 0), (-86400, 601)])
def test_a_lease_ends_at_the_earlier_of_its_two_deadlines(leases, host, step_clock, wall, boot):
    hold(leases)
    assert (leases.reap().listed, list(host.held)) == ([], ["subject"])
    step_clock(wall, boot)
    assert ([lease.ended for lease in leases.reap().listed], host.held) == (["expired"], {})


@pytest.mark.parametrize(("wall", "left"), [(300, 300), (-1e9, 600)])
def test_after_a_reboot_a_lease_gets_no_more_than_it_had(
    leases, host, step_clock, monkeypatch, wall, left
):
    hold(leases)
    host.held = {}
    for module in ("lease_store", "lease_manager"):
        monkeypatch.setattr(f"sentinel.host.containment.{module}.boot_id", lambda: "another")
    step_clock(wall, boot=-5000)
    leases.reap()
    assert host.held["subject"] == pytest.approx(left, abs=5)
    step_clock(boot=left + 1)
    assert len(leases.reap().listed) == 1


def test_a_job_run_again_after_a_crash_finishes_its_one_lease(leases, host):
    host.fault = Crash()
    with pytest.raises(Crash):
        hold(leases, jid="1" * 20)
    lease = hold(leases, jid="1" * 20)
    assert ([held.id for held in leases.page("", 10)], list(host.held)) == ([lease.id], ["subject"])


def test_a_block_that_did_not_take_leaves_no_lease(leases, host):
    host.fault = SentinelError("no")
    with pytest.raises(SentinelError):
        hold(leases)
    assert (leases.page("", 10), leases.reap().listed, host.held) == ([], [], {})


@pytest.mark.parametrize("fault", [Crash(), SentinelError("no")])
def test_an_undo_is_tried_until_it_takes(leases, host, fault):
    hold(leases)
    host.fault = fault
    with pytest.raises(type(fault)):
        leases.release("subject")
    assert ([lease.ended for lease in leases.reap().listed], host.held) == (["released"], {})


def test_asking_again_by_hand_renews_the_same_lease(leases, step_clock):
    first = hold(leases)
    step_clock(100, 100)
    again = hold(leases)
    assert (again.id, again.expires - first.expires) == (first.id, pytest.approx(100, abs=5))


def test_a_lease_cannot_be_extended_past_a_year(leases):
    lease = hold(leases, 300 * 86400)
    with pytest.raises(Refused, match="365d"):
        leases.extend(lease.id, 100 * 86400)
    assert leases.page("", 10) == [lease]


def test_a_kind_that_fails_holds_up_no_other(minion_store, spool, tmp_path, step_clock):
    hosts = {"failing": Recorder(), "sound": Recorder()}
    leases = LeaseManager(minion_store, spool, "web1", tmp_path / "lock", hosts)
    for kind in hosts:
        leases.hold(kind, "subject", LeaseTerms(600), JobInfo())
    step_clock(601, 601)
    hosts["failing"].fault = OSError("no")
    with pytest.raises(OSError, match="no"):
        leases.reap()
    assert [list(host.held) for host in hosts.values()] == [["subject"], []]
    assert [lease.kind for lease in leases.reap().listed] == ["failing"]


def test_a_subject_that_fails_holds_up_no_other(leases, host, step_clock):
    for subject in ("stuck", "free"):
        leases.hold("kind", subject, LeaseTerms(600), JobInfo())
    host.fault = PartialFailure({"stuck": "no"})
    step_clock(601, 601)
    with pytest.raises(PartialFailure):
        leases.reap()
    assert [lease.subject for lease in leases.reap().listed] == ["stuck"]


def test_the_end_is_announced_once_and_again_after_an_extension(leases, spool, step_clock):
    def warnings():
        leases.reap()
        return sum(b"lease/expiring" in record for record in spool.read("urgent", 0).records)

    lease = hold(leases)
    step_clock(500, 500)
    assert warnings() == 0
    step_clock(50, 50)
    assert [warnings(), warnings()] == [1, 1]
    leases.extend(lease.id, 600)
    assert warnings() == 1
    step_clock(600, 600)
    assert warnings() == 2


def test_an_isolation_cut_off_by_a_crash_is_checked_afresh(minion_store, spool, tmp_path, host):
    def enforce(subjects, wanted):
        was_reachable = not host.held
        host.rebuild(wanted.all())
        if was_reachable:
            raise outcomes.pop(0)

    host.enforce, outcomes = enforce, [Crash(), Refused("it cut off the master")]
    leases = LeaseManager(minion_store, spool, "web1", tmp_path / "lock", {"isolation": host})
    with pytest.raises(Crash):
        leases.hold("isolation", "all traffic", LeaseTerms(600), JobInfo())
    assert (leases.reap().listed, leases.page("", 10), host.held) == ([], [], {})
