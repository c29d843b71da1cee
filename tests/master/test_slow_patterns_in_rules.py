"""An event or a grain that makes a pattern backtrack stalls nothing, and is a health problem."""

import pytest

from support.health import await_problem, problems

pytestmark = pytest.mark.backend("sqlite")

LOOKS_AHEAD = "(?:a|aa|a{3})+(?=b)"
SLOW = "a" * 200 + "!"


def test_a_rule_that_times_out_is_a_health_problem(site):
    for name, pattern in (("linear", "(a+)+b"), ("timed", LOOKS_AHEAD)):
        where, action = f"data.text is match('{pattern}')", "{it: caller.test.ping}"
        site.rule(
            f'{{name: {name}, match: {name}, where: "{where}", do: {action}}}', f"{name}.yaml"
        )
    site.start_master()
    for text in (f"{SLOW}b", "aab"):
        site.fire("linear", {"text": text})
    site.await_events("sentinel/rule/linear/fired")
    assert not problems(site)
    site.fire("timed", {"text": SLOW})
    assert "rule timed fails on an event" in await_problem(site, "ran out of time")["reason"]


def test_a_minion_whose_grain_times_out_is_left_out_and_reported(site):
    site.start_master()
    site.minion("web1", grains={"role": "aab"})
    site.minion("web2", grains={"role": SLOW})
    assert list(site.run(f"role:{LOOKS_AHEAD}", "test.ping", target_type="grain_pcre")) == ["web1"]
    assert "left out of a target" in await_problem(site, "ran out of time")["reason"]
