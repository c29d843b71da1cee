"""What makes a rule's containment wait: familiar addresses, and lines that may be forged."""

import itertools
import random
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.beacons.clock_skew import SkewCorrector
from sentinel.beacons.journal import why_forgeable
from sentinel.beacons.log_writers import open_to_all
from sentinel.control.eventlog import log
from sentinel.core.guards import familiar_addresses
from sentinel.core.guards.familiar_addresses import WEEK
from sentinel.master.reactor.service import import_past_logins
from sentinel.model.events import Event, master_event
from sentinel.model.leases import Lease, still_containing
from sentinel.model.limits import TriggerEvidence
from sentinel.model.names import new_id
from sentinel.plugin.beacons import FileRead, Finding, Line

from support.rule_bench import rule_bench

ACCEPTED = "sentinel/beacon/web1/ssh_auth/accepted"
DAY, NOW = 86400, 1_800_000_000.0
FORGED = {"unconfirmed": "anyone can write it"}


def login(address, time, received=None):
    return Event(
        new_id(), ACCEPTED, time, "web1", {"address": address, "user": "ann"}, received or time
    )


def is_familiar(store, network, began, received=None):
    return bool(
        familiar_addresses.login_before(
            store, ip_network(network), TriggerEvidence(began, received or began)
        )
    )


def test_familiar_means_a_login_in_the_week_before_the_failures(store):
    """Against the definition itself, for logins that arrive one by one or all at once."""
    chance = random.Random(1)
    for number in range(60):
        address = f"203.0.113.{number}"
        times = sorted(NOW - chance.uniform(0, 30 * DAY) for _ in range(chance.randrange(1, 6)))
        began = chance.uniform(times[-1] - 2 * DAY, times[-1] + 9 * DAY)
        for batch in [times] if number % 2 else [[each] for each in times]:
            with store.transaction() as tx:
                familiar_addresses.record_logins(tx, [login(address, each) for each in batch])
        expected = any(began - WEEK <= each < began for each in times)
        # A gap of over a week before the latest login may lose what was before the gap.
        has_gap = any(b - a > WEEK and b > began for a, b in itertools.pairwise(times))
        assert has_gap or is_familiar(store, address, began) == expected, (times, began)


def test_within_one_second_or_after_a_clock_step_the_order_of_arrival_decides(store):
    with store.transaction() as tx:
        familiar_addresses.record_logins(tx, [login("203.0.113.9", NOW, received=NOW + 0.5)])
    assert is_familiar(store, "203.0.113.9", NOW, received=NOW + 0.6)
    assert is_familiar(store, "203.0.113.9", NOW - 200, received=NOW + 9)
    assert not is_familiar(store, "203.0.113.9", NOW, received=NOW + 0.4)


def test_a_network_is_familiar_by_any_address_in_it(store):
    addresses = ("2001:db8:1:2::5", "::ffff:203.0.113.9", "not an address")
    with store.transaction() as tx:
        familiar_addresses.record_logins(tx, [login(each, NOW - DAY) for each in addresses])
    covering = ("2001:db8:1:2::/64", "203.0.113.9", "203.0.113.0/24")
    others = ("2001:db8:1:3::/64", "203.0.113.10", "203.0.112.0/24")
    assert [each for each in (*covering, *others) if is_familiar(store, each, NOW)] == [*covering]


def test_the_logins_in_an_older_log_count(store):
    with store.transaction() as tx:
        for number in range(1200):
            log.append(tx, master_event(ACCEPTED, {"address": f"2001:db8::{number:x}"}))
            log.append(tx, master_event(ACCEPTED.replace("accepted", "failed"), {"address": "::9"}))
    import_past_logins(store)
    assert len(familiar_addresses.logins_since(store, 0)) == 1200


COUNT = """
    name: r
    match: t
    count: {at_least: 3, within: 1m}
    cooldown: 1m
    do: {a: {runner.ticket.open: [title: x]}}
    """


def doubts_of(bench, *events):
    """For each firing, whether its evidence is unconfirmed."""
    decisions = [each for data in events for each in bench.judge(data=data)]
    return [bool(each.summary.unconfirmed) for each in decisions if each.outcome == "fired"]


def test_forged_lines_neither_count_as_proof_nor_hide_an_attack(tmp_path):
    assert doubts_of(rule_bench(tmp_path, COUNT), FORGED, FORGED, {}) == [True]
    assert doubts_of(rule_bench(tmp_path, COUNT), *[FORGED] * 9, {}, {}, {}) == [True, False]
    assert doubts_of(rule_bench(tmp_path, COUNT), {}, FORGED, {}, FORGED, {}) == [True, False]


@given(st.lists(st.booleans(), max_size=12))
def test_a_confirmed_firing_comes_whatever_is_forged_around_it(tmp_path_factory, forged):
    bench = rule_bench(tmp_path_factory.getbasetemp() / "forged", COUNT)
    found = doubts_of(bench, *(FORGED if each else {} for each in forged))
    assert found.count(False) == (forged.count(False) >= 3)
    assert found.count(True) <= any(forged)


@pytest.mark.parametrize(
    ("count", "fault"),
    [
        ("{at_least: 3, within: 1m, each: 2}", "`each` is about distinct values"),
        ("{at_least: 5000, within: 1m, each: 3, distinct: origin}", "over 10,000"),
        ("{at_least: 3, within: 1m, reset: {last: 1m}}", "match is missing"),
    ],
)
def test_a_count_that_makes_no_sense_is_refused(tmp_path, count, fault):
    (error,) = rule_bench(tmp_path, COUNT.replace("{at_least: 3, within: 1m}", count)).errors
    assert fault in str(error) and error.at.line == 4


def corrected(freshness, stamps, *, is_live=True, reached_end=True):
    line = Line("", "", read=FileRead("/log", is_live, reached_end))
    parsed = [(line, [Finding("failed", {}, NOW + each)]) for each in stamps]
    freshness.correct(parsed, NOW)
    return [findings[0].logged - NOW for _, findings in parsed]


@pytest.mark.parametrize("skew", [-7200, 5 * 3600, -40 * DAY, -1000])
def test_a_line_that_is_read_as_it_is_written_is_new_and_keeps_its_distance(skew):
    assert corrected(SkewCorrector(None), [skew - 600, skew]) == [-600, 0]


def test_a_backlog_is_old_but_is_read_in_the_zone_that_the_log_was_seen_to_have():
    freshness = SkewCorrector(None)
    assert corrected(freshness, [-WEEK], is_live=False) == [-WEEK]
    assert corrected(freshness, [-WEEK - 500], reached_end=False) == [-WEEK - 500]
    corrected(freshness, [-7201])
    restarted = SkewCorrector(freshness.zone_offsets)
    assert corrected(restarted, [-7230, -WEEK], is_live=False) == [-30, 7200 - WEEK]
    assert corrected(restarted, [-2]) == [-2]
    assert corrected(restarted, [-7230], is_live=False) == [-7230]


@pytest.mark.parametrize(
    ("fields", "matches", "is_believed"),
    [
        ({"_UID": "0"}, [], True),
        ({"_TRANSPORT": "kernel"}, [], True),
        ({"_UID": "65534", "SYSLOG_IDENTIFIER": "sshd", "_COMM": "sshd"}, ["_COMM=sshd"], False),
        ({"_UID": "33", "SYSLOG_IDENTIFIER": "sshd", "_SYSTEMD_UNIT": "php.service"}, [], False),
        ({"_UID": "9", "SYSLOG_IDENTIFIER": "user", "_SYSTEMD_UNIT": "user@9.service"}, [], False),
        ({"SYSLOG_IDENTIFIER": "postfix/smtpd", "_SYSTEMD_UNIT": "postfix@-.service"}, [], True),
        ({"_UID": "33", "_SYSTEMD_UNIT": "app.service"}, ["_SYSTEMD_UNIT=app.service"], True),
    ],
)
def test_whose_journal_entries_are_believed(fields, matches, is_believed):
    assert (why_forgeable(fields, matches) is None) == is_believed


@pytest.mark.parametrize(
    ("folder", "file", "said"),
    [
        (0o755, 0o664, None),
        (0o755, 0o666, "write to"),
        (0o777, 0o600, "create"),
        (0o1777, 0o644, None),
    ],
)
def test_a_plain_file_is_as_trustworthy_as_its_permissions(tmp_path, folder, file, said):
    (path := tmp_path / "app.log").touch()
    path.chmod(file)
    tmp_path.chmod(folder)
    assert open_to_all(str(path)) == (said and f"any user can {said} {path}")


def test_which_leases_still_contain_a_released_subject():
    def lease(subject, kind="firewall"):
        return Lease("0" * 12, kind, subject, 0, 1)

    remaining = [
        *map(lease, ("203.0.113.0/24", "203.0.113.9", "2001:db8::/32")),
        lease("a", "user"),
    ]
    ended = [*map(lease, ("203.0.113.9", "203.0.112.0/23", "2001:db8::/64")), lease("b", "user")]
    found = [[each.subject for each in others] for others in still_containing(ended, remaining)]
    assert found == [["203.0.113.9", "203.0.113.0/24"], [], ["2001:db8::/32"], []]
