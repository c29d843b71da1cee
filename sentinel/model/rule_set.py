"""What a master tells a minion to keep to, whether or not they are connected."""

import msgspec

from sentinel.model.errors import Place
from sentinel.model.values import Data

#: These end what was done, so nothing holds them.
NEVER_HELD = ("lease.release", "lease.release_all", "saltutil.kill_job")


class Allowance(msgspec.Struct, frozen=True):
    """A budget, as one minion counts it."""

    key: str
    actions: int
    per: float


class SentRule(msgspec.Struct, frozen=True):
    document: Data
    at: Place
    version: str
    lists: dict[str, list[str]]
    #: By function.
    allowances: dict[str, list[Allowance]]


class SentPause(msgspec.Struct, frozen=True):
    #: None for all of them.
    rule: str | None
    since: float
    reason: str


class SentSilence(msgspec.Struct, frozen=True):
    rules: str
    starts: float
    ends: float
    reason: str


class MinionRuleSet(msgspec.Struct, tag="orders", frozen=True):
    #: Empty when there are no orders.
    digest: str = ""
    rules: list[SentRule] = []
    pauses: list[SentPause] = []
    silences: list[SentSilence] = []
    job_ttl: float = 3600
    max_depth: int = 8
    #: The master's `protected`. The welcome has it too, and this brings an edit at once.
    protected: list[str] | None = None
