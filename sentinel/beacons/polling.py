"""The simple kind of beacon: a function that is called at intervals, and returns events."""

import copy
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from sentinel.beacons.context import Beacon, Finding, Line, Reading
from sentinel.model.errors import Invalid, brief, explain
from sentinel.model.events import parse_data, parse_tag
from sentinel.model.names import new_id
from sentinel.model.values import Data, normalise, to_json

#: Given the beacon's options, and a memory that is stored with the events that it returns.
Poll = Callable[[Data, Data], Any]

DEFAULT_INTERVAL = 1.0
_LONGEST_TAG = 256


class Sampler(ABC):
    """What a polled beacon does at each interval. Its own attributes last until a restart."""

    description: str
    #: What it could not see last time, though it saw the rest.
    problem: str | None = None
    #: How long a change to its memory may stay unstored, if no event comes with it.
    save_every = 0.0

    @abstractmethod
    def poll(self, memory: Data) -> list[Data]: ...


class _PlugIn(Sampler):
    def __init__(self, poll: Poll, options: Data) -> None:
        self._poll = poll
        self._options = options
        self.description = f"{poll.__module__.rpartition('.')[2]}.poll"

    def poll(self, memory: Data) -> list[Data]:
        return self._poll(copy.deepcopy(self._options), memory) or []


def sampled(open_sampler: Callable[[], Sampler], interval: float) -> Beacon:
    return Beacon(lambda _: _Parser(), lambda stored: _Source(open_sampler(), interval, stored))


def polled(poll: Poll, options: Data, interval: float) -> Beacon:
    return sampled(partial(_PlugIn, poll, normalise(options)), interval)


class _Parser:
    def parse(self, line: Line, now: float) -> list[Finding]:
        if not line.key:
            raise Invalid("this beacon polls the host, and reads no log to replay")
        data = msgspec.json.decode(line.text)
        return [Finding(data.pop("tag", ""), data, None)]

    def memory(self) -> None:
        return None


def _lines(events: Any) -> list[Line]:
    if not isinstance(events, list):
        raise Invalid(f"expected a list of events, got {brief(events)}")
    for event in map(parse_data, events):
        if "tag" in event and len(parse_tag(event["tag"])) > _LONGEST_TAG:
            raise Invalid(f"a tag may have {_LONGEST_TAG} characters")
    return [Line(to_json(normalise(event)), new_id()[:26]) for event in events]


class _Source:
    def __init__(self, sampler: Sampler, interval: float, stored: Any) -> None:
        self._sampler = sampler
        self._interval = interval
        self._memory: Data = stored or {}
        self._due = self._save_due = 0.0
        self._problem: str | None = None
        self._woken = threading.Event()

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
        turned = memory != self._memory and time.monotonic() >= self._save_due
        if turned:
            self._save_due = time.monotonic() + self._sampler.save_every
        self._memory, self._problem = memory, self._sampler.problem
        return Reading(lines, turned)

    def take_losses(self) -> list[Data]:
        return []

    def wait(self) -> None:
        self._woken.wait(self._due - time.monotonic())

    def wake(self) -> None:
        self._woken.set()

    def position(self) -> Data:
        return self._memory

    def describe(self) -> str:
        return f"{self._sampler.description}, every {self._interval:g}s"

    def problem(self) -> str | None:
        return self._problem

    def close(self) -> None:
        """It holds nothing open."""
