"""Conditions, counts and cooldowns."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.reactor import windows
from sentinel.reactor.windows import Window, WindowEntry

from support.rule_bench import rule_bench


def bench(folder, *lines):
    return rule_bench(
        folder, "\n".join(["name: r", "match: t", *lines, "do: {it: caller.test.ping}"])
    )


def fired(rule, events):
    return [n for n, fields in enumerate(events) if rule.outcome(**fields) == "fired"]


@given(
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from("ab"), st.integers(0, 4)), max_size=40),
    st.integers(1, 5),
    st.booleans(),
)
def test_windows_agree_with_a_naive_model(steps, at_least, distinct):
    window, history, now = Window(), [], 0
    for n, (gap, origin, user) in enumerate(steps):
        now += gap
        value = str(user if distinct else n)
        history.append((now, value))
        expected = len({value for time, value in history if now - time <= 10})
        window, span = windows.add(window, WindowEntry(now, origin, str(n), value), at_least, 10)
        assert windows.count_distinct(span) == expected
        if expected >= at_least:
            window, history = Window(), []


def test_one_failure_on_each_of_eight_hosts_fires_only_a_fleet_wide_rule(tmp_path):
    events = [{"origin": f"web{n}"} for n in range(8)]
    for by, expected in (("", []), (", by: [origin]", []), (", by: []", [7])):
        assert (
            fired(bench(tmp_path, f"count: {{at_least: 8, within: 120s{by}}}"), events) == expected
        )


def test_heavy_other_traffic_evicts_nothing(tmp_path):
    rule = bench(tmp_path, "count: {at_least: 2, within: 60, by: data.source}")
    sources = ["attacker", *range(5000), "attacker"]
    assert fired(rule, [{"data": {"source": source}} for source in sources]) == [5001]


def test_a_window_empties_when_it_fires_and_cools_down_per_key(tmp_path):
    rule = bench(tmp_path, "count: {at_least: 2, within: 60}", "cooldown: 100")
    times = [(0, "a"), (1, "a"), (2, "a"), (3, "a"), (4, "b"), (5, "b"), (102, "a"), (103, "a")]
    assert fired(rule, [{"time": 1000 + time, "origin": origin} for time, origin in times]) == [
        1,
        5,
        7,
    ]


def test_a_backlog_is_judged_as_it_happened(tmp_path):
    rule = bench(tmp_path, "count: {at_least: 3, within: 60}")
    times = (1000, 1100, 1200, 1300, 1310, 1320)
    assert fired(rule, [{"time": time, "received": 9000} for time in times]) == [5]


def test_one_hosts_backlog_meets_anothers_events(tmp_path):
    rule = bench(tmp_path, "count: {at_least: 3, within: 60, by: []}")
    events = [(1000, "a"), (1010, "b"), (5000, "c"), (1020, "late")]
    assert fired(rule, [{"time": time, "origin": origin} for time, origin in events]) == [3]


def test_a_time_in_the_future_counts_as_the_time_of_receipt(tmp_path):
    rule = bench(tmp_path, "count: {at_least: 2, within: 60}")
    assert fired(rule, [{"time": 9e9, "received": 1000}, {"time": 1001}]) == [1]


def test_a_clock_that_goes_back_an_hour_hides_nothing(tmp_path):
    rule = bench(tmp_path, "count: {at_least: 2, within: 60}", "cooldown: 10m")
    assert fired(rule, [{"time": time} for time in (9000, 9001, 5402, 5403)]) == [1, 3]


def test_distinct_counts_different_values(tmp_path):
    rule = bench(tmp_path, "count: {at_least: 3, within: 60, distinct: data.user}")
    assert fired(rule, [{"data": {"user": user}} for user in "aabbac"]) == [5]


def test_a_window_is_bounded_however_many_origins_lag():
    window = Window()
    for n in range(3000):
        window, _ = windows.add(window, WindowEntry(n * 100, str(n), str(n), str(n)), 2, 10)
    assert len(window.entries) == 1002


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("where: data.user is match('^r')", "there is no field 'user'"),
        ("where: data.user | regex_search('r')", "there is no field 'user'"),
        ("where: data.user != 'monitoring'", "there is no field 'user'"),
        ("where: data.port == 22", "not true: data.port == 22"),
        ("count: {at_least: 2, within: 1m, by: [data.user]}", "there is no field 'user'"),
        ("count: {at_least: 5, within: 60s}", "1 of 5 within 60s"),
    ],
)
def test_a_non_match_says_why(tmp_path, line, reason):
    (decision,) = bench(tmp_path, line).judge(data={"port": 1})
    assert (decision.outcome, decision.reason) == ("passed", reason)


def test_a_condition_that_fails_is_reported_with_its_line(tmp_path):
    (decision,) = bench(tmp_path, "where: data.port > 5").judge(data={"port": "text"})
    assert (decision.outcome, decision.faults[0].at.line) == ("refused", 3)


def test_a_key_wins_over_a_method_of_the_same_name(tmp_path):
    rule = bench(tmp_path, "where: data.items == 3 and data.get('other', 1) == 1")
    assert rule.outcome(data={"items": 3}) == "fired"


@pytest.mark.parametrize(
    ("pattern", "tag", "matches"),
    [
        ("sentinel/beacon/*/failed", "sentinel/beacon/web1/ssh_auth/failed", True),
        ("salt/beacon/*/inotify//etc/hosts", "sentinel/beacon/web1/inotify//etc/hosts", True),
        ("*", "anything/at/all", True),
        ("a/[b/]x/c", "a//x/c", True),
        ("a?b", "a/b", True),
        ("sentinel/beacon/*/failed", "sentinel/beacon/web1/failed/not", False),
        ("Deploy", "deploy", False),
    ],
)
def test_patterns(tmp_path, pattern, tag, matches):
    rule = rule_bench(tmp_path, f"{{name: r, match: '{pattern}', do: {{it: caller.test.ping}}}}")
    assert bool(rule.judge(tag)) == matches


def beacon_bench(folder, section):
    return rule_bench(folder, f"name: r\n{section}\ndo: {{it: caller.test.ping}}")


def firings(rule, events):
    """The times of the last events of its firings. Each event is a beacon's name and a time."""
    decisions = (rule.judge(f"sentinel/beacon/web1/{b}/x", time=1000 + at)[0] for b, at in events)
    found = [rule.events(each.evidence) for each in decisions if each.outcome == "fired"]
    return sorted(max(event.time for event in evidence) - 1000 for evidence in found)


A, B = "sentinel/beacon/*/a/x", "sentinel/beacon/*/b/x"


@pytest.mark.parametrize(
    "section",
    [
        f"sequence: {{steps: [{{match: {A}}}, {{match: {B}}}], within: 10}}",
        f"sequence: {{steps: [{{match: {B}}}, {{match: {A}, at_least: 2}}], within: 10}}",
        f"match: [{A}, {B}]\ncount: {{at_least: 3, within: 10}}\ncooldown: 30",
        "match: 'sentinel/beacon/*'\ncount: {at_least: 2, within: 10, distinct: tag}\ncooldown: 30",
    ],
)
def test_a_beacon_that_overtakes_another_changes_no_incident(tmp_path, section):
    for seed in range(25):
        chance = random.Random(seed)
        events = [
            (chance.choice("ab"), 100 * incident + step)
            for incident in range(12)
            for step in range(chance.randint(1, 3))
        ]
        first = chance.choice("ab")
        lag = chance.choice((50, 350, 5000))
        overtaken = sorted(events, key=lambda each: each[1] + (0 if each[0] == first else lag))
        in_order, out_of_order = (
            [time // 100 for time in firings(beacon_bench(tmp_path, section), each)]
            for each in (events, overtaken)
        )
        assert out_of_order == in_order, seed


def test_a_backlog_does_not_end_a_cooldown(tmp_path):
    rule = beacon_bench(tmp_path, f"match: [{A}, {B}]\ncooldown: 60")
    events = [("a", 100), ("a", 500), ("b", 0), ("b", 110), ("a", 510)]
    assert firings(rule, events) == [0, 100, 500]


@pytest.mark.parametrize(
    ("patterns", "spans"),
    [
        ([A, "salt/beacon/web1/a/y"], False),
        (["deploy/*", "sentinel/job/*/ret/*"], False),
        ([A, B], True),
        ([A, "deploy"], True),
        (["*/a/x"], True),
        (["sentinel/beacon/*/failed"], True),
    ],
)
def test_which_rules_span_beacons(tmp_path, patterns, spans):
    (rule,) = beacon_bench(tmp_path, f"match: {patterns}").rules.rules
    assert rule.spans_beacons == spans


def test_a_template_that_changes_its_event_does_not_change_it_for_another_rule(tmp_path):
    rule = "name: %s\nmatch: t\ncooldown: 1\ndo: {it: {caller.test.echo: [arg: ['{{ %s }}']]}}"
    text = "\n---\n".join(rule % (name, "data.items.pop()") for name in "ab")
    requests = rule_bench(tmp_path, text).requests(data={"items": ["x", "y"]})
    assert [each.args for each in requests] == [["y"], ["y"]]
