"""The settings, events and sampler that every spike beacon builds on."""

import time
from abc import abstractmethod
from typing import Annotated, NamedTuple

import msgspec

from sentinel.beacons.library._options import Amount, Delay, Percent
from sentinel.beacons.library._spikes import detector
from sentinel.beacons.library._spikes.detector import Learning, Policy, State
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Duration, between
from sentinel.model.units import format_time
from sentinel.model.values import Data, parse_json, to_json
from sentinel.plugin.beacons import EventType, Sampler


class SpikeSettings(msgspec.Struct, kw_only=True):
    threshold: Percent | None = 90.0
    clear: Percent | None = None
    duration: Delay = 120.0
    baseline: bool | None = None
    margin: Percent = 20.0
    deviations: Amount = 4.0
    window: Duration = 86400.0
    warm_up: Duration = 3600.0
    top: Annotated[int, between(0, 50)] = 5
    interval: Duration = 10.0

    def __post_init__(self) -> None:
        if self.threshold is None and self.baseline is False:
            raise Invalid("there is nothing to compare with", hint="give a threshold or a baseline")
        if self.clear is not None and (self.threshold is None or self.clear >= self.threshold):
            hint = "lower it, or leave it out for nine tenths of the threshold"
            raise Invalid("clear must be below a threshold", hint=hint)

    def policy(self) -> Policy:
        learns = self.baseline or self.threshold is None
        learning = Learning(self.window, self.warm_up, self.deviations, self.margin)
        gap = max(60, 3 * self.interval)
        return Policy(self.threshold, self.clear, learning if learns else None, self.duration, gap)


def spike_events(measure: str, more_fields: str = "") -> list[EventType]:
    fields = f"value threshold clear baseline unit since top {more_fields}"
    return [
        EventType("spike", f"{measure} has stayed above its threshold.", fields),
        EventType("recovered", "The spike has ended.", fields),
    ]


class Sample(NamedTuple):
    #: None if it takes another sample to tell.
    value: float | None
    #: Fields that say which measure this is, such as the mount.
    subject: tuple[tuple[str, str], ...] = ()


class SpikeSampler(Sampler):
    """Runs the detector on each measure, and makes an event when a spike begins or ends."""

    unit: str
    #: A key of `top.RANKINGS`.
    ranking: str
    save_every = 300.0

    def __init__(self, settings: SpikeSettings) -> None:
        self._policy = settings.policy()
        self._top = settings.top

    @abstractmethod
    def measure(self) -> list[Sample]: ...

    def poll(self, memory: Data) -> list[Data]:
        from sentinel.beacons.library._spikes.top import top_processes

        # The memory may be that of another kind of beacon, which had this name before.
        before, states, events = memory.get(self.description, {}), {}, []
        now = time.time()
        for value, subject in self.measure():
            key = to_json(dict(subject))
            state = msgspec.convert(before.pop(key, {}), State)
            if value is not None:
                state, transition = detector.step(self._policy, state, value, now)
                if transition:
                    events.append(self._event(transition, key, state, value))
            states[key] = msgspec.to_builtins(state)
        for key, stored in before.items():
            # A disk or an interface that has gone is no longer over anything.
            if (state := msgspec.convert(stored, State)).spiking:
                events.append(self._event("recovered", key, state, None))
        memory.clear()
        memory[self.description] = states
        top = top_processes(self.ranking, self._top) if events and self._top else []
        return [{**event, "top": top} for event in events]

    def _event(self, tag: str, key: str, state: State, value: float | None) -> Data:
        threshold, clear = detector.levels(self._policy, state) or (None, None)
        usual = detector.baseline(self._policy, state)
        numbers = {"value": value, "threshold": threshold, "clear": clear, "baseline": usual}
        return {
            "tag": tag,
            **parse_json(key),
            **{name: number and round(number, 2) for name, number in numbers.items()},
            "unit": self.unit,
            "since": format_time(state.began),
        }
