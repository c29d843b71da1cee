"""Checks a parser against the `samples` in its file."""

import time
from collections.abc import Iterator

from sentinel.beacons.container_lines import ContainerLines
from sentinel.core.config.yamlfile import Map, place_of
from sentinel.model.errors import Invalid, Place, brief
from sentinel.model.kinds import coerce
from sentinel.model.values import Data
from sentinel.plugin.beacons import FollowLog, Line


def _outcome(beacon: FollowLog, texts: list[str]) -> Data | None:
    """The fields of the last line, with the events of all. None if it is not understood."""
    lines = ContainerLines(None).unwrap([Line(text, "") for text in texts])
    for_fields, for_events, now = beacon.open_parser(None), beacon.open_parser(None), time.time()
    fields = [for_fields.fields(line, now) for line in lines]
    findings = [finding for line in lines for finding in for_events.parse(line, now)]
    if not findings and not (fields and fields[-1]):
        return None
    data = findings[-1].data if findings else fields[-1] or {}
    tags = list(dict.fromkeys(finding.tag for finding in findings))
    events = {"event": " ".join(tags) or None, "events": len(findings)}
    return data | events | {"unconfirmed": "unconfirmed" in data}


def _failure(beacon: FollowLog, sample: object) -> str | None:
    if not isinstance(sample, Map) or "line" not in sample:
        return "a sample needs `line`, and then the fields that are expected"
    found = _outcome(beacon, coerce(sample["line"], list[str]))
    if not sample.get("understood", True):
        return f"this line is understood, as {brief(found)}" if found else None
    if not found:
        return "no format or message matches this line"
    expected = {"event": None, "unconfirmed": False, **sample}
    for name in sorted(expected.keys() - {"line", "understood"}):
        if str(found.get(name)) != str(expected[name]):
            return f"{name} should be {brief(expected[name])}, but is {brief(found.get(name))}"
    return None


def sample_errors(beacon: FollowLog, samples: list[object], at: Place) -> Iterator[Invalid]:
    for sample in samples:
        try:
            reason = _failure(beacon, sample)
        except Invalid as error:
            reason = f"line: {error.message}"
        if reason:
            hint = "`sentinel beacon replay NAME FILE --parsed` shows how lines are read"
            yield Invalid(f"sample: {reason}", hint=hint, at=place_of(sample) or at)
