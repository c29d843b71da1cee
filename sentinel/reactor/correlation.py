"""Decides whether an event completes a rule's count, sequence or absence."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from sentinel.core.render.sandbox import MissingField, defined
from sentinel.core.render.templates import Condition
from sentinel.core.targeting import tag_matcher
from sentinel.model.events import Event
from sentinel.model.limits import UNCONFIRMED
from sentinel.model.names import derive_id
from sentinel.model.units import format_duration
from sentinel.model.values import Data, normalise, to_json
from sentinel.reactor import windows
from sentinel.reactor.rules import Chain, Count, Reset, Rule
from sentinel.reactor.windows import AbsenceTimer, Window, WindowEntry

#: A rule's name, and an id for one of its keys.
Slot = tuple[str, str]
_Keys = dict[Slot, tuple[list[Any], list[WindowEntry]]]


class Memory(Protocol):
    """Where rules keep their windows between events."""

    def window(self, slot: Slot) -> Window: ...

    def save(self, slot: Slot, window: Window, lifetime: float, due: float | None = None) -> None:
        """Store a window. It may be forgotten when it has been idle for `lifetime`."""

    def due(self, now: float) -> list[tuple[Slot, float]]:
        """The windows whose time has come, the earliest first."""

    def events(self, ids: Sequence[str]) -> list[Event]: ...


class Outcome(NamedTuple):
    key: list[Any]
    #: The entries that make the rule fire. If there are none, `reason` says why.
    span: list[WindowEntry]
    reason: str = ""


def slot_of(rule: Rule, key: list[Any], *, drill: bool = False) -> Slot:
    # A drill has windows of its own, so that its cooldown cannot hide a real attack.
    return rule.name, derive_id(rule.window_version, to_json(key), "drill" if drill else "")


def _defined_value(value: Any) -> Any:
    return value if type(value) is str and value.isascii() else normalise(defined(value))


@lru_cache(maxsize=256)
def _span_text(seconds: float) -> str:
    return f"{seconds:g}s" if seconds < 120 else format_duration(seconds)


class Correlation:
    """Applies one event to one rule's windows."""

    def __init__(
        self, rule: Rule, memory: Memory, event: Event, variables: Data, starts_cooldown: bool
    ) -> None:
        self._rule, self._memory, self._event, self._variables = rule, memory, event, variables
        self._drill: bool = variables["event"]["drill"]
        self._starts_cooldown = starts_cooldown and not self._drill
        instant, unconfirmed = min(event.time, event.received), bool(event.data.get(UNCONFIRMED))
        self._entry = WindowEntry(instant, event.origin, event.id, event.id, 0, unconfirmed)
        #: The keys that the event has, by slot; for a sequence, each with the steps that it can be.
        self._keys: _Keys = {}
        self._why_no_step = ""
        if rule.sequence:
            self._keys, self._why_no_step = self._steps(rule.sequence)
        elif rule.has_windows:
            key = self._evaluate_key(rule.by)
            self._keys[self._slot(key)] = key, []

    def slots(self) -> Iterable[Slot]:
        """The windows that `outcome` or `reset` reads. Until then, the memory is not touched."""
        return self._keys

    def outcome(self) -> Outcome:
        rule = self._rule
        if rule.sequence:
            return self._apply_sequence(rule.sequence)
        if not rule.has_windows:
            return Outcome([], [self._entry])
        ((slot, (key, _)),) = self._keys.items()
        window = self._memory.window(slot)
        if rule.absent:
            # Use the time of receipt: a backlog's old times do not show that the source is silent.
            last = self._event
            if rule.spans_beacons and window.absence and window.absence.event.time > last.time:
                last = window.absence.event
            watched = Window(fired=window.fired, absence=AbsenceTimer(last, key))
            self._memory.save(slot, watched, rule.lifetime, self._event.received + rule.absent)
            return Outcome(key, [], f"it fires if no other comes within {_span_text(rule.absent)}")
        if self._is_cooling(window, [self._entry]):
            return Outcome(key, [], "cooldown")
        if rule.count:
            return self._apply_count(rule.count, key, slot, window)
        return self._fire(key, slot, window, [self._entry])

    def reset(self, reset: Reset) -> Outcome:
        ((slot, (key, _)),) = self._keys.items()
        window = self._memory.window(slot)
        remaining = windows.take_back(window, self._entry, reset.last)
        if removed := len(window.entries) - len(remaining.entries):
            self._memory.save(slot, remaining, self._rule.lifetime)
        return Outcome(key, [], f"it takes {removed} event(s) off the count")

    def _is_cooling(self, window: Window, span: list[WindowEntry]) -> bool:
        if not window.has_fired():
            return False
        unconfirmed = any(each.unconfirmed for each in span)
        return window.is_cooling(self._entry.time, self._rule.cooldown, unconfirmed=unconfirmed)

    def _evaluate_key(self, by: Sequence[Condition]) -> list[Any]:
        return [part.evaluate(self._variables, _defined_value) for part in by]

    def _slot(self, key: list[Any]) -> Slot:
        return slot_of(self._rule, key, drill=self._drill)

    def _fire(self, key: list[Any], slot: Slot, window: Window, span: list[WindowEntry]) -> Outcome:
        fired = self._entry.time if self._starts_cooldown else None
        if any(each.unconfirmed for each in span):
            # The confirmed events stay, and may yet be enough by themselves.
            confirmed = (each for each in window.entries if not each.unconfirmed)
            remaining = window.with_entries(confirmed if self._rule.count else ())
            remaining = replace(remaining, fired_unconfirmed=fired)
        elif (rule := self._rule).spans_beacons:
            # The event that completes a span need not be its last.
            at, counting = span[-1].time, rule.count or rule.sequence
            within = counting.within if counting else 0
            remaining = windows.after_firing(window, at, within, rule.cooldown)
            remaining = replace(remaining, fired=at if self._starts_cooldown else None)
        else:
            remaining = Window(fired=fired)
        self._memory.save(slot, remaining, self._rule.lifetime)
        return Outcome(key, span)

    def _apply_count(self, count: Count, key: list[Any], slot: Slot, window: Window) -> Outcome:
        seen = self._entry
        if count.distinct:
            value = derive_id(to_json(count.distinct.evaluate(self._variables, _defined_value)))
            seen = seen._replace(value=value)
        window, span = windows.add(
            window,
            seen,
            count.at_least,
            count.within,
            count.each,
            spans_beacons=self._rule.spans_beacons,
        )
        if (counted := windows.count_distinct(span)) >= count.at_least:
            confirmed = windows.counted([each for each in span if not each.unconfirmed], count.each)
            span = confirmed if windows.count_distinct(confirmed) >= count.at_least else span
            if not self._is_cooling(window, span):
                return self._fire(key, slot, window, span)
            self._memory.save(slot, window, self._rule.lifetime)
            return Outcome(key, [], "cooldown")
        self._memory.save(slot, window, self._rule.lifetime)
        return Outcome(key, [], f"{counted} of {count.at_least} within {_span_text(count.within)}")

    def _steps(self, chain: Chain) -> tuple[_Keys, str]:
        """The steps that the event matches, by slot; and why it fails another step, if it does."""
        by_slot: _Keys = {}
        reason = ""
        for number, stage in enumerate(chain.stages):
            if not any(tag_matcher(pattern)(self._event.tag) for pattern in stage.patterns):
                continue
            try:
                if stage.where and not stage.where.evaluate(self._variables):
                    reason = f"not true: {stage.where.source}"
                    continue
                key = self._evaluate_key(stage.by)
            except MissingField as error:
                reason = error.message
                continue
            _, entries = by_slot.setdefault(self._slot(key), (key, []))
            entries.append(self._entry._replace(step=number))
        return by_slot, reason

    def _apply_sequence(self, chain: Chain) -> Outcome:
        needs = [stage.at_least for stage in chain.stages]
        outcome = Outcome([], [], self._why_no_step)
        for slot, (key, entries) in self._keys.items():
            if self._is_cooling(window := self._memory.window(slot), entries):
                outcome = outcome if outcome.span else Outcome(key, [], "cooldown")
                continue
            window = windows.add_steps(
                window, entries, needs, chain.within, spans_beacons=self._rule.spans_beacons
            )
            # One event fires the rule at most once.
            if not outcome.span and (
                span := windows.find_chain(window, needs, chain.within, chain.ordered)
            ):
                outcome = self._fire(key, slot, window, span)
                continue
            self._memory.save(slot, window, self._rule.lifetime)
            if not outcome.span:
                outcome = Outcome(key, [], _describe_progress(window, chain, self._entry))
        return outcome


def _describe_progress(window: Window, chain: Chain, new: WindowEntry) -> str:
    within = _span_text(chain.within)
    near = [each for each in window.entries if abs(each.time - new.time) <= chain.within]
    for number, stage in enumerate(chain.stages):
        if (seen := sum(each.step == number for each in near)) < stage.at_least:
            return f"step {number + 1} has {seen} of {stage.at_least} within {within}"
    return f"every step was seen, but not in order within {within}"
