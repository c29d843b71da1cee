"""Runs a `Poll` beacon: calls its sampler at intervals, and passes each event on as a JSON line."""

import copy
import threading
import time
from typing import Any

import msgspec

from sentinel.model.errors import Invalid, brief, explain
from sentinel.model.events import parse_data, parse_tag
from sentinel.model.names import new_id
from sentinel.model.values import Data, normalise, to_json
from sentinel.plugin.beacons import Finding, Line, Parser, Reading, Sampler

_LONGEST_TAG = 256


class SampleParser(Parser):
    """Decodes the lines that `PollingSource` makes of a sampler's events."""

    def parse(self, line: Line, now: float) -> list[Finding]:
        data = msgspec.json.decode(line.text)
        return [Finding(data.pop("tag", ""), data)]


def _lines(events: Any) -> list[Line]:
    if not isinstance(events, list):
        raise Invalid(f"expected a list of events, got {brief(events)}")
    for event in map(parse_data, events):
        if "tag" in event and len(parse_tag(event["tag"])) > _LONGEST_TAG:
            raise Invalid(f"a tag may have {_LONGEST_TAG} characters")
    return [Line(to_json(normalise(event)), new_id()[:26]) for event in events]


class PollingSource:
    """Calls a sampler when it is due. Its position is the sampler's memory."""

    def __init__(self, sampler: Sampler, interval: float, stored: Any) -> None:
        self._sampler = sampler
        self._interval = interval
        self.description = f"{sampler.description}, every {interval:g}s"
        self._memory: Data = stored or {}
        self._due = self._save_due = 0.0
        self._problem: str | None = None
        self._woken = threading.Event()
        self.wake = self._woken.set
        self.losses: list[Data] = []

    def read(self) -> Reading:
        if time.monotonic() < self._due:
            return Reading([])
        self._due = time.monotonic() + self._interval
        # A poll that fails must not leave its memory ahead of its events.
        memory = copy.deepcopy(self._memory)
        try:
            lines = _lines(self._sampler.poll(memory))
            memory = parse_data(memory)
        except Exception as error:
            self._problem = f"poll: {explain(error)[:500]}"
            return Reading([])
        must_save = memory != self._memory and time.monotonic() >= self._save_due
        if must_save:
            self._save_due = time.monotonic() + self._sampler.save_every
        self._memory, self._problem = memory, self._sampler.problem
        return Reading(lines, must_save)

    def wait(self) -> None:
        self._woken.wait(self._due - time.monotonic())

    def position(self) -> Data:
        return self._memory

    def problem(self) -> str | None:
        return self._problem

    def close(self) -> None:
        """Nothing is held open."""
