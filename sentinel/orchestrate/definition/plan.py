"""What the engine runs, whether it was written as a playbook or as a Salt orchestration."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import msgspec

from sentinel.model.events import Event
from sentinel.model.jobs import Request
from sentinel.model.kinds import Duration, between
from sentinel.model.values import Data
from sentinel.orchestrate.definition.wave_pace import Pace

MAX_STEPS = 500

#: `continue` lets other steps go on, but the run fails. With `ignore` it can still succeed.
OnFailure = Literal["stop", "continue", "ignore"]


class Retry(msgspec.Struct, kw_only=True, frozen=True):
    attempts: Annotated[int, between(1, 1000)] = 2
    interval: Duration = 5


class Policy(msgspec.Struct, kw_only=True, frozen=True):
    """A step's timeout, retries and handling of failures."""

    #: The timeout for each attempt; by default `job_ttl`.
    timeout: float | None = None
    #: How long a minion has to take its job; by default the timeout.
    patience: float | None = None
    retry: Retry = Retry(attempts=1)
    #: How many minions at a time: a number, or a percentage.
    batch: str | None = None
    on_failure: OnFailure = "stop"
    #: Minions whose failure does not count, and how many others may fail.
    excused: tuple[str, ...] = ()
    allowed_failures: int = 0


class Call(NamedTuple):
    """A step that calls a function."""

    function: str
    #: Renders the request from the variables that templates see.
    request: Callable[[Data], Request]


class Awaited(NamedTuple):
    """A step that waits for events."""

    pattern: Callable[[Data], str]
    #: Which of the `wanted` an event is, if any.
    counts_as: Callable[[Data, Event], str | None]
    wanted: tuple[str, ...] = ("event",)


class Pause(NamedTuple):
    seconds: Callable[[Data], float]


class ApprovalStep(NamedTuple):
    message: Callable[[Data], str]
    people: int


class Action(NamedTuple):
    """One thing that a wave does to each member."""

    name: str
    #: None for a reboot.
    call: Call | None
    policy: Policy
    when: Callable[[Data], bool] | None


class Alarm(NamedTuple):
    """The events that fail a wave's member while it soaks."""

    pattern: Callable[[Data], str]
    #: Whether an event is about the `member` among the variables.
    concerns: Callable[[Data, Event], bool]


class Wave(NamedTuple):
    """A step that changes many members, a few at a time."""

    #: A call whose target names the members, or a function that returns their names.
    members: Call | Callable[[Data], list[str]]
    pace: Callable[[Data], Pace]
    phases: dict[str, list[Action]]
    only_if: Callable[[Data], bool] | None
    alarm: Alarm | None

    def action(self, phase: str, index: int) -> Action | None:
        actions = self.phases.get("check" if phase == "recheck" else phase, [])
        return actions[index] if index < len(actions) else None


class Step(NamedTuple):
    name: str
    work: Call | Awaited | Pause | ApprovalStep | Wave
    #: The steps that must have ended before it starts.
    needs: tuple[str, ...]
    policy: Policy = Policy()
    when: Callable[[Data], bool] | None = None
    undo: Call | None = None
    #: It fails without running if all the steps of one of these groups have failed.
    requires: tuple[tuple[str, ...], ...] = ()

    def describe(self) -> str:
        if isinstance(self.work, Call):
            return self.work.function
        kinds = {Awaited: "wait_for", Pause: "pause", ApprovalStep: "approval", Wave: "wave"}
        return kinds[type(self.work)]


#: The steps by name, each after those that it needs.
Plan = dict[str, Step]
