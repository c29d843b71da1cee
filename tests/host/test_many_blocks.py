"""Blocks in bulk, in real nftables: the kernel matches the leases, at a cost that stays flat."""

import ipaddress
import json
import random
import re
import time

import pytest

from sentinel.core.config.settings import MinionSettings
from sentinel.core.store.connection import StoreFull
from sentinel.host.containment import lease_store
from sentinel.host.containment.lease_manager import LeaseManager
from sentinel.host.containment.lease_requests import LeaseRequest
from sentinel.host.containment.nft_blocks import Firewall
from sentinel.host.containment.nft_netlink import Table
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.model.errors import NoAnswer, Refused
from sentinel.model.events import Cause
from sentinel.model.leases import MAX_LISTED
from sentinel.model.names import new_id
from sentinel.model.network import format_network
from sentinel.plugin.context import JobInfo, LeaseTerms


@pytest.fixture
def new_manager(machine, minion_store, spool, tmp_path):
    """Each manager stands for one process: the daemon, or a command."""

    def new():
        protection = ProtectedAddresses(minion_store, spool, MinionSettings(master=["127.0.0.1"]))
        enforcers = {"firewall": Firewall("sentinel", protection)}
        return LeaseManager(minion_store, spool, "web1", tmp_path / "lock", enforcers)

    with machine.inside():
        yield new


@pytest.fixture
def leases(new_manager):
    return new_manager()


def address(number):
    return f"11.{number >> 16}.{number >> 8 & 255}.{number & 255}"


def block(leases, subjects, seconds=600, rule=None, issued=None):
    job = JobInfo(None, Cause(rule=rule), issued)
    requests = [LeaseRequest(subject, LeaseTerms(seconds), job) for subject in subjects]
    return leases.hold_all("firewall", requests)


def in_kernel(machine):
    """What `nft` lists: the seconds left, by subject."""
    found = {}
    for entry in json.loads(machine.sh("nft --json list ruleset"))["nftables"]:
        if (listed := entry.get("set")) and listed["table"] == "sentinel":
            for element in (each["elem"] for each in listed.get("elem", ())):
                network = ipaddress.ip_network((element["val"], listed["name"].partition("_")[2]))
                found[format_network(network)] = element["expires"]
    return found


def restorations(spool, store):
    seqs = store.query("SELECT seq FROM spool WHERE lane = 'urgent' ORDER BY seq")
    records = (spool.record(store, "urgent", seq) for (seq,) in seqs)
    return [each.data["reason"] for each in records if "restored" in getattr(each, "tag", "")]


@pytest.mark.parametrize("seed", range(4))
def test_the_kernel_matches_the_leases_after_any_history(machine, new_manager, monkeypatch, seed):
    rng, daemon = random.Random(seed), new_manager()
    pool = [*map(address, range(12)), "11.0.0.0/24", "11.0.0.0/8", "12.0.0.0/31", "2001:db8::9"]
    pool += ["2001:db8::/64", "2001:db8:0:1::/64", "2001:db8::/32"]
    tampering = [
        "flush ruleset",
        "flush set inet sentinel blocked4_32",
        "flush table inet sentinel",
        "delete element inet sentinel networks6_64 { 2001:db8:: }",
        "add element inet sentinel blocked4_32 { 13.0.0.1 timeout 1h }",
        "add element inet sentinel networks4_24 { 11.0.0.7 timeout 1h }",
        "add set inet sentinel theirs { type inet_service; }",
        "add chain inet sentinel theirs",
        "add table inet sentinel { flags dormant; }",
    ]
    # Only the boot clock moves, so the kernel does not end these by itself.
    clock, skipped = lease_store.boot_clock, [0]
    monkeypatch.setattr(lease_store, "boot_clock", lambda: clock() + skipped[0])
    wanted = {}
    for _ in range(40):
        manager, roll = daemon if rng.random() < 0.7 else new_manager(), rng.random()
        if roll < 0.4:
            subjects, seconds = rng.choices(pool, k=rng.randint(1, 8)), rng.choice([500, 1500])
            block(manager, subjects, seconds)
            wanted |= {each: max(wanted.get(each, 0), seconds) for each in subjects}
        elif roll < 0.55 and wanted:
            manager.release(subject := rng.choice(sorted(wanted)))
            del wanted[subject]
            if subject == "2001:db8::9":
                wanted.pop("2001:db8::/64", None)
        elif roll < 0.6:
            manager.release_all(None)
            wanted = {}
        elif roll < 0.7:
            skipped[0] += 1000
            wanted = {each: left - 1000 for each, left in wanted.items() if left > 1000}
        elif wanted:
            machine.run("nft", rng.choice(tampering), check=False)
        daemon.reap()
        found = in_kernel(machine)
        assert found.keys() == wanted.keys()
        assert all(found[each] > left - 100 for each, left in wanted.items())
        assert "theirs" not in machine.ruleset()
        assert machine.ruleset().count(" drop") == 2 * machine.ruleset().count("\tset ")


def test_no_single_operation_reads_the_other_leases_or_elements(
    machine, leases, minion_store, monkeypatch
):
    block(leases, map(address, range(3000)))
    block(leases, [f"2001:db8:{number:x}::/64" for number in range(1, 1000)])
    leases.reap()
    steps = []
    for connection in (minion_store._writer, *minion_store._readers):
        connection._db.set_progress_handler(lambda: steps.append(1), 1)
    monkeypatch.delattr(Table, "seconds_left")

    def reload_another_table():
        machine.sh("nft 'add table inet theirs; delete table inet theirs'")
        leases.reap()

    def lose_one_element():
        machine.sh(f"nft delete element inet sentinel blocked4_32 {{ {address(7)} }}")
        leases.reap()

    for operation in (
        lambda: block(leases, ["12.0.0.1"]),
        lambda: block(leases, ["2001:db8::/64"]),
        lambda: block(leases, ["12.1.0.0/16"]),
        lambda: leases.extend("12.0.0.1", 60),
        lambda: leases.release(address(5)),
        lambda: leases.seconds_until_due("firewall"),
        lambda: lease_store.prune(minion_store, None),
        lambda: leases.page("", 10),
        leases.reap,
        reload_another_table,
    ):
        steps.clear()
        operation()
        assert 0 < len(steps) < 2000
    lose_one_element()
    assert len(found := in_kernel(machine)) == 4001 and address(7) in found


def test_a_batch_shares_its_commits_and_its_firewall_transaction(leases, minion_store, monkeypatch):
    block(leases, ["12.0.0.1"])
    commits, transactions, commit = [], [], Table._commit
    minion_store.listen(lease_store.TOPIC, commits.append)
    monkeypatch.setattr(Table, "_commit", lambda *args: transactions.append(commit(*args)))
    outcomes = block(leases, [*map(address, range(200)), "127.0.0.1"])
    assert (len(commits), len(transactions)) == (2, 1)
    assert [each.subject for each in outcomes[:-1]] == [*map(address, range(200))]
    assert isinstance(outcomes[-1], Refused)


def test_drift_is_reported_once_and_another_process_causes_none(
    machine, new_manager, spool, minion_store
):
    block(daemon := new_manager(), map(address, range(3)))
    block(new_manager(), [address(9), "12.0.0.0/24"])
    new_manager().release(address(1))
    daemon.reap()
    assert restorations(spool, minion_store) == []
    machine.sh("nft flush ruleset")
    block(daemon, [address(10)])
    assert len(in_kernel(machine)) == 5
    daemon.reap()
    daemon.reap()
    (reason,) = restorations(spool, minion_store)
    assert reason.endswith("is no longer blocked")


def test_a_flush_is_noticed_although_the_kernel_dropped_its_notices(machine, leases, monkeypatch):
    monkeypatch.setattr("sentinel.host.containment.nft_netlink._NOTICE_BUFFER_BYTES", 4096)
    block(leases, map(address, range(3000)))
    leases.reap()
    machine.sh("nft flush set inet sentinel blocked4_32")
    leases.reap()
    assert len(in_kernel(machine)) == 3000


@pytest.mark.parametrize("saved", ["timeout 5s", "timeout 9d", ""])
def test_a_saved_ruleset_does_not_change_when_a_block_ends(machine, leases, saved):
    block(leases, [address(1)], seconds=3600)
    rules = re.sub(r"timeout \w+ expires \w+", saved, machine.ruleset())
    assert "expires" not in rules
    machine.run("nft", "-f", "-", input=f"flush ruleset\n{rules}")
    leases.reap()
    assert in_kernel(machine)[address(1)] == pytest.approx(3600, abs=30)


@pytest.mark.parametrize("step", ["set_timeouts", "listing", "seconds_left"])
def test_a_reload_in_the_middle_of_a_batch_fails_no_block(machine, leases, monkeypatch, step):
    block(leases, ["12.0.0.1"])
    machine.sh("nft flush ruleset")
    original, calls = getattr(Table, step), []

    def after_reload(*args):
        calls.append(step)
        if len(calls) <= 2:
            machine.sh("nft flush ruleset")
        return original(*args)

    monkeypatch.setattr(Table, step, after_reload)
    assert [each.ended for each in block(leases, map(address, range(5)))] == [None] * 5
    monkeypatch.undo()
    leases.reap()
    assert calls and len(in_kernel(machine)) == 6


def test_a_table_with_interval_sets_is_replaced(machine, leases, new_manager):
    block(leases, ["12.0.0.0/24", address(1)])
    machine.sh(
        "nft 'flush table inet sentinel; delete set inet sentinel networks4_24;"
        "add set inet sentinel blocked4_24 { type ipv4_addr; flags interval, timeout; };"
        "add element inet sentinel blocked4_24 { 12.0.0.0/24 timeout 9m }'"
    )
    new_manager().reap()
    assert in_kernel(machine).keys() == {"12.0.0.0/24", address(1)}
    assert "interval" not in machine.ruleset()


def test_a_bulk_release_ends_one_rules_leases_and_cancels_its_queued_jobs(machine, leases):
    block(leases, map(address, range(MAX_LISTED + 7)), rule="flood")
    block(leases, [address(3), "12.0.0.1"], rule="other")
    queued = time.time()
    ended = leases.release_all("flood", exempt=600)
    assert (len(ended.listed), ended.more) == (MAX_LISTED, 7)
    assert in_kernel(machine).keys() == {address(3), "12.0.0.1"}
    (late,) = block(leases, ["12.0.0.2"], rule="flood", issued=queued)
    assert "released after this job was queued" in str(late)
    assert "is exempt" in str(block(leases, ["12.0.0.2"], rule="flood")[0])
    assert block(leases, ["12.0.0.3"], rule="other", issued=queued)[0].subject == "12.0.0.3"
    assert block(leases, ["12.0.0.4"], rule="flood", issued=time.time())[0].subject == "12.0.0.4"
    with pytest.raises(NoAnswer):
        leases.release(new_id()[:12])


def test_pages_list_each_lease_once(leases):
    held = block(leases, map(address, range(25)))
    leases.release(address(4))
    listed, after = [], ""
    while page := leases.page(after, 10):
        listed, after = [*listed, *page], page[-1].id
    assert [each.id for each in listed] == sorted(e.id for e in held if e.subject != address(4))


def test_new_protected_addresses_are_noticed_on_a_full_disk(minion_store, spool, monkeypatch):
    def no_space():
        raise StoreFull("the disk is full")

    protection = ProtectedAddresses(minion_store, spool, MinionSettings(master=["127.0.0.1"]))
    assert protection.note_changes("firewall") and not protection.note_changes("firewall")
    protection.keep_masters_list(["192.0.2.7"])
    monkeypatch.setattr(spool, "urgent", no_space)
    assert protection.note_changes("firewall")
