"""Maintenance windows, and the mistakes that a wave's file can hold."""

import re
from datetime import datetime

import pytest

from sentinel.core.weekly_periods import parse_period
from sentinel.model.errors import Invalid
from sentinel.orchestrate.definition.playbook import compile_playbook

from support.project import PROJECT


@pytest.mark.parametrize(
    ("window", "instant", "holds"),
    [
        ("Sat 22:00-04:00", "2026-01-03T22:00Z", True),
        ("Sat 22:00-04:00", "2026-01-04T03:59Z", True),
        ("Sat 22:00-04:00", "2026-01-04T04:00Z", False),
        ("Sat 22:00-04:00", "2026-01-03T03:00Z", False),
        ("FRI-mon, wed 0:00-24:00", "2026-01-05T23:59Z", True),
        ("FRI-mon, wed 0:00-24:00", "2026-01-06T12:00Z", False),
        ("sat, sun", "2026-01-04T23:59Z", True),
        ("sat, sun Asia/Tokyo", "2026-01-04T23:59Z", False),
        ("01:00-02:00 Europe/Berlin", "2026-01-01T00:30Z", True),
        ("01:00-02:00 Europe/Berlin", "2026-07-01T00:30Z", False),
    ],
)
def test_windows(window, instant, holds):
    assert parse_period(window).holds(datetime.fromisoformat(instant).timestamp()) is holds


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("canery: 1", "did you mean canary?"),
        ("batches: [0]", "not a batch size"),
        ("windows: weekends", "not a period"),
        ("windows: 24:00-2:00", "must start before 24:00"),
        ("windows: 22:00-24:30", "must start before 24:00"),
        ("windows: 2:00-2:00", "must not end when it starts"),
        ("windows: 1:00-2:00 Mars/Olympus", "no time zone"),
        ("per: grain:rack", "per needs max_down"),
        ("drain: {b: local.test.ping}", "drain needs return"),
        ("check: {a: local.test.ping}", "two actions"),
        ("check: {b: {command: x, reboot: true}}", "one thing"),
        ("only_if: results.z", "results.z is not known"),
    ],
)
def test_a_mistake_is_told_with_its_line(line, said):
    text = f"steps:\n s:\n  wave:\n   tgt: '*'\n   do: {{a: local.test.ping}}\n   {line}\n"
    with pytest.raises(Invalid, match=rf"(?s)it.yaml:6: .*{re.escape(said)}"):
        compile_playbook(text, "it.yaml")


def test_the_manuals_wave_compiles():
    text = (PROJECT / "docs/respond/rolling-changes.md").read_text()
    assert compile_playbook(re.search(r"(?s)```yaml\n(steps:.*?)```", text)[1], "it.yaml").plan
