"""What a regional master sends the central one. None of it asks for an action."""

from typing import Annotated

import msgspec

from sentinel.model.events import Cause, EventId
from sentinel.model.jobs import JobId, Result
from sentinel.model.leases import Instant
from sentinel.model.names import NAME_PATTERN
from sentinel.model.records import LeaseRecord
from sentinel.model.values import Data

MAX_MINIONS = 50_000

_Name = Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]
#: The rules that have judged it in the region. Central rules of the same names skip it.
_Judged = Annotated[list[_Name], msgspec.Meta(max_length=10_000)]


class PassedEvent(msgspec.Struct, tag="passed event"):
    #: None for the regional master's own.
    minion: _Name | None
    id: EventId
    tag: str
    data: Data
    time: Instant
    cause: Cause
    judged: _Judged = []


class PassedReturn(msgspec.Struct, tag="passed return"):
    minion: _Name
    jid: JobId
    result: Result
    judged: _Judged = []


class PassedLease(msgspec.Struct, tag="passed lease"):
    minion: _Name
    record: LeaseRecord
    judged: _Judged = []


class PassedGrains(msgspec.Struct, tag="passed grains"):
    minion: _Name
    grains: Data


class Roster(msgspec.Struct, tag="roster"):
    #: Every one, and whether it is connected.
    minions: Annotated[dict[_Name, bool], msgspec.Meta(max_length=MAX_MINIONS)]


Passed = PassedEvent | PassedReturn | PassedLease | PassedGrains | Roster
