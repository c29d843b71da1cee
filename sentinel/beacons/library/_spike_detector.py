"""Tells when a measure has crossed a level and stayed there. It reads no clock and no file."""

import math
from typing import Literal, NamedTuple

import msgspec


class Learning(NamedTuple):
    """How a threshold is learned from past samples."""

    #: Older samples fade over this many seconds.
    window: float
    #: How many seconds of samples it takes to trust the baseline.
    warm_up: float
    deviations: float
    #: The least that counts as above the baseline, however steady that is.
    margin: float


class Policy(NamedTuple):
    """What counts as a spike."""

    threshold: float | None
    clear: float | None
    learning: Learning | None
    duration: float
    #: Nothing is assumed about a longer time between two samples.
    longest_gap: float


class State(msgspec.Struct, frozen=True):
    """What is stored about one measure between samples."""

    spiking: bool = False
    #: Since when the samples have been across the level without a break.
    crossed: float | None = None
    #: When the spike began.
    began: float = 0.0
    sampled: float | None = None
    mean: float = 0.0
    variance: float = 0.0
    learned_for: float = 0.0


class Levels(NamedTuple):
    threshold: float
    clear: float


Transition = Literal["spike", "recovered"]


def baseline(policy: Policy, state: State) -> float | None:
    return state.mean if policy.learning and state.learned_for >= policy.learning.warm_up else None


def levels(policy: Policy, state: State) -> Levels | None:
    """The levels in force: the lower of the fixed and the learned ones."""
    found = []
    if (fixed := policy.threshold) is not None:
        found.append(Levels(fixed, fixed * 0.9 if policy.clear is None else policy.clear))
    if policy.learning and (mean := baseline(policy, state)) is not None:
        rise = max(policy.learning.deviations * math.sqrt(state.variance), policy.learning.margin)
        found.append(Levels(mean + rise, mean + rise / 2))
    return min(found, default=None)


def step(policy: Policy, state: State, value: float, now: float) -> tuple[State, Transition | None]:
    elapsed = now - state.sampled if state.sampled is not None else -1
    if not 0 <= elapsed <= policy.longest_gap:
        elapsed, state = 0, msgspec.structs.replace(state, crossed=None)
    spiking, began = state.spiking, state.began
    transition: Transition | None = None
    at = levels(policy, state)
    beyond = at is not None and (value <= at.clear if spiking else value > at.threshold)
    crossed = (now if state.crossed is None else state.crossed) if beyond else None
    if crossed is not None and now - crossed >= policy.duration:
        began = began if spiking else crossed
        transition = "recovered" if spiking else "spike"
        spiking, crossed = not spiking, None
    # A spike is not learned as normal, unless it outlasts the whole window.
    if policy.learning and (
        baseline(policy, state) is None
        or (now - began > policy.learning.window if spiking else crossed is None)
    ):
        state = _learn(policy.learning, state, value, elapsed)
    changes = {"spiking": spiking, "crossed": crossed, "began": began, "sampled": now}
    return msgspec.structs.replace(state, **changes), transition


def _learn(learning: Learning, state: State, value: float, elapsed: float) -> State:
    """A plain average until the window is full, and an exponential one from then on."""
    if not elapsed:
        return state
    learned_for = state.learned_for + elapsed
    weight, distance = min(1, elapsed / min(learned_for, learning.window)), value - state.mean
    return msgspec.structs.replace(
        state,
        mean=state.mean + weight * distance,
        variance=(1 - weight) * (state.variance + weight * distance**2),
        learned_for=learned_for,
    )
