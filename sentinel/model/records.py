"""What a minion spools for its master. None of it can ask the master to do anything."""

import time
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import msgspec

from sentinel.model.events import (
    NO_CAUSE,
    Cause,
    Event,
    EventId,
    minion_event_id,
    parse_data,
    parse_minion_tag,
)
from sentinel.model.jobs import Job, JobId, Result
from sentinel.model.leases import Instant, Lease
from sentinel.model.names import NAME_PATTERN
from sentinel.model.values import Data

#: Returns, leases and notices travel in `urgent`, so that a backlog of events can't delay them.
Lane = Literal["urgent", "events"]
LANES: tuple[Lane, ...] = ("urgent", "events")
#: How many streams each lane has.
STREAMS: dict[Lane, int] = {"urgent": 2, "events": 32}
#: A sequence number counts a stream's records in its low bits, and names the stream in the rest.
_COUNTING_BITS = 56

LeaseChange = Literal["started", "extended", "ended"]

# Cached, since a batch has few distinct tags.
_parse_tag = lru_cache(maxsize=256)(parse_minion_tag)


class Stream(NamedTuple):
    """A part of a lane whose records stay in order. Streams do not wait for each other."""

    lane: Lane
    number: int = 0

    @staticmethod
    def of(lane: Lane, seq: int) -> "Stream":
        return Stream(lane, seq >> _COUNTING_BITS)

    @property
    def start(self) -> int:
        """The sequence number before its first."""
        return self.number << _COUNTING_BITS

    @property
    def end(self) -> int:
        """The highest sequence number that it can have."""
        return self.start + (1 << _COUNTING_BITS) - 1

    @property
    def name(self) -> str:
        return f"{self.lane} {self.number}" if self.number else self.lane


class RuleReport(msgspec.Struct, frozen=True):
    """What a rule on a minion decided about an event. The master checks it before it acts."""

    rule: Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]
    version: Annotated[str, msgspec.Meta(max_length=64)]
    outcome: Literal["passed", "observed", "fired"]
    reason: Annotated[str, msgspec.Meta(max_length=4000)] = ""
    evidence: list[EventId] = []
    jobs: list[Job] = []
    #: The names of the actions that the rule did not start, such as those past a budget.
    left: list[str] = []


class EventRecord(msgspec.Struct, tag="event", frozen=True, omit_defaults=True):
    """An event, as a minion spools it."""

    #: 32 hex digits that are the same each time this very event is read or sent.
    key: EventId
    tag: str
    data: Data
    time: Instant
    cause: Cause = NO_CAUSE
    reports: list[RuleReport] = []

    def as_event(self, minion: str) -> Event:
        id, tag = minion_event_id(minion, self.key), _parse_tag(self.tag, minion)
        data, cause = parse_data(self.data), self.cause
        data["id"] = minion
        return Event(id, tag, self.time, minion, data, time.time(), cause.event, cause.depth)


class ReturnRecord(msgspec.Struct, tag="return", frozen=True, omit_defaults=True):
    """A job's result, as a minion spools it."""

    jid: JobId
    result: Result
    #: The cause of a job that one of the minion's own rules started.
    own: Cause | None = None


class LeaseRecord(msgspec.Struct, tag="lease", frozen=True):
    """A lease that has started, been extended or ended."""

    change: LeaseChange
    lease: Lease
    time: Instant


Record = EventRecord | ReturnRecord | LeaseRecord


class SpoolPosition(msgspec.Struct, frozen=True):
    """Names one record of a lane. The epoch tells it from one written after a restore."""

    epoch: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    seq: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
