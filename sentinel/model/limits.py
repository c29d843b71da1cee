"""How much automatic response may do before a person is asked."""

import re
from typing import Annotated, Any

import msgspec

from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Duration, Kind, between
from sentinel.model.units import format_duration

#: Containment for an older event waits for a person, unless the rule has a `max_age` of its own.
DEFAULT_MAX_AGE = 3600
#: The field in which an event says why a local user could have forged it.
UNCONFIRMED = "unconfirmed"


def _parse_share(value: object) -> str:
    if not re.fullmatch(r"[0-9]{1,9}|(100|[0-9]{1,2}(\.[0-9]+)?)%", text := str(value).strip()):
        raise Invalid(f"{brief(value)} is not a number of minions", hint="write it like 5 or 10%")
    return text


class Budget(msgspec.Struct, kw_only=True, frozen=True):
    """How many actions there may be in a period, and how many minions they may affect."""

    #: One action is one function on one minion, or on the master.
    actions: Annotated[int, between(0, 1_000_000)] | None = None
    per: Duration = 3600
    minions: Annotated[Any, Kind("a number or a percentage", _parse_share)] = None
    #: A percentage never comes to fewer minions than this.
    at_least: Annotated[int, between(0, 1_000_000)] = 1

    def max_minions(self, fleet_size: int) -> int | None:
        if self.minions is None:
            return None
        if not (share := str(self.minions)).endswith("%"):
            return int(self.minions)
        return max(self.at_least, int(fleet_size * float(share[:-1]) / 100))

    def describe_rate(self) -> str:
        return f"{self.actions} actions in {format_duration(self.per)}"


class ApprovalTerms(msgspec.Struct, kw_only=True, frozen=True):
    """How many people must approve, and how long they have."""

    people: Annotated[int, between(1, 10)] = 1
    expires: Duration = 3600


class Limits(msgspec.Struct, kw_only=True, frozen=True):
    """The limits of one rule."""

    budget: Budget | None = None
    max_age: float = DEFAULT_MAX_AGE
    approval: ApprovalTerms = ApprovalTerms()
    #: Whether the rule needs approval to block a private address.
    spares_private: bool = False


class TriggerEvidence(msgspec.Struct, frozen=True):
    """What the guards need to know about the events that made a rule fire."""

    #: When the first of them happened, and when it was received.
    began: float
    received: float
    #: Why a local user could have forged one of them. It is empty if none could.
    unconfirmed: str = ""
