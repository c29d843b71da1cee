"""Decides whether an event completes a rule's count, sequence or absence."""

from collections.abc import Sequence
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


class Memory(Protocol):
    """Where rules keep their windows between events."""

    def window(self, slot: Slot) -> Window: ...

    def keep(self, slot: Slot, window: Window, lifetime: float, due: float | None = None) -> None:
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
    return rule.name, derive_id(rule.counting, to_json(key), "drill" if drill else "")


def _value(value: Any) -> Any:
    return normalise(defined(value))


def _span_text(seconds: float) -> str:
    return f"{seconds:g}s" if seconds < 120 else format_duration(seconds)


class Correlation:
    """Applies one event to one rule's windows. With `cools`, a firing starts the cooldown."""

    def __init__(
        self, rule: Rule, memory: Memory, event: Event, variables: Data, cools: bool
    ) -> None:
        self._rule, self._memory, self._event, self._variables = rule, memory, event, variables
        self._drill: bool = variables["event"]["drill"]
        self._cools = cools and not self._drill
        instant, unconfirmed = min(event.time, event.received), bool(event.data.get(UNCONFIRMED))
        self._seen = WindowEntry(instant, event.origin, event.id, event.id, 0, unconfirmed)

    def outcome(self) -> Outcome:
        rule = self._rule
        if rule.sequence:
            return self._sequence(rule.sequence)
        if not (rule.count or rule.cooldown or rule.absent):
            return Outcome([], [self._seen])
        window = self._memory.window(slot := self._slot(key := self._key(rule.by)))
        if rule.absent:
            # Go by the time of receipt: a backlog's old times do not show that the source is silent
            # now.
            watched = Window(fired=window.fired, absence=AbsenceTimer(self._event, key))
            self._memory.keep(slot, watched, rule.lifetime, self._event.received + rule.absent)
            return Outcome(key, [], f"it fires if no other comes within {_span_text(rule.absent)}")
        if self._is_cooling(window, [self._seen]):
            return Outcome(key, [], "cooldown")
        return (
            self._count(rule.count, key, slot, window)
            if rule.count
            else self._fire(key, slot, window, [self._seen])
        )

    def reset(self, reset: Reset) -> Outcome:
        window = self._memory.window(slot := self._slot(key := self._key(self._rule.by)))
        rest = windows.take_back(window, self._seen, reset.last)
        if taken := len(window.entries) - len(rest.entries):
            self._memory.keep(slot, rest, self._rule.lifetime)
        return Outcome(key, [], f"it takes {taken} event(s) off the count")

    def _is_cooling(self, window: Window, span: list[WindowEntry]) -> bool:
        unconfirmed = any(each.unconfirmed for each in span)
        return window.is_cooling(self._seen.time, self._rule.cooldown, unconfirmed=unconfirmed)

    def _key(self, by: Sequence[Condition]) -> list[Any]:
        return [part.evaluate(self._variables, _value) for part in by]

    def _slot(self, key: list[Any]) -> Slot:
        return slot_of(self._rule, key, drill=self._drill)

    def _fire(self, key: list[Any], slot: Slot, window: Window, span: list[WindowEntry]) -> Outcome:
        fired = self._seen.time if self._cools else None
        if any(each.unconfirmed for each in span):
            # The confirmed events stay, and may yet be enough by themselves.
            confirmed = (each for each in window.entries if not each.unconfirmed)
            rest = window.with_entries(confirmed if self._rule.count else ())
            rest = replace(rest, fired_unconfirmed=fired)
        else:
            rest = Window(fired=fired)
        self._memory.keep(slot, rest, self._rule.lifetime)
        return Outcome(key, span)

    def _count(self, count: Count, key: list[Any], slot: Slot, window: Window) -> Outcome:
        seen = self._seen
        if count.distinct:
            value = derive_id(to_json(count.distinct.evaluate(self._variables, _value)))
            seen = seen._replace(value=value)
        window, span = windows.add(window, seen, count.at_least, count.within, count.each)
        if (counted := windows.count_distinct(span)) >= count.at_least:
            confirmed = windows.counted([each for each in span if not each.unconfirmed], count.each)
            span = confirmed if windows.count_distinct(confirmed) >= count.at_least else span
            if not self._is_cooling(window, span):
                return self._fire(key, slot, window, span)
            self._memory.keep(slot, window, self._rule.lifetime)
            return Outcome(key, [], "cooldown")
        self._memory.keep(slot, window, self._rule.lifetime)
        return Outcome(key, [], f"{counted} of {count.at_least} within {_span_text(count.within)}")

    def _stages(self, chain: Chain) -> tuple[dict[Slot, tuple[list[Any], list[WindowEntry]]], str]:
        """The steps that the event matches, by slot; and the reason why it fails
        another, if any."""
        found: dict[Slot, tuple[list[Any], list[WindowEntry]]] = {}
        reason = ""
        for number, stage in enumerate(chain.stages):
            if not any(tag_matcher(pattern)(self._event.tag) for pattern in stage.patterns):
                continue
            try:
                if stage.where and not stage.where.evaluate(self._variables):
                    reason = f"not true: {stage.where.source}"
                    continue
                key = self._key(stage.by)
            except MissingField as error:
                reason = error.message
                continue
            found.setdefault(self._slot(key), (key, []))[1].append(self._seen._replace(step=number))
        return found, reason

    def _sequence(self, chain: Chain) -> Outcome:
        found, reason = self._stages(chain)
        needs, outcome = [stage.at_least for stage in chain.stages], Outcome([], [], reason)
        for slot, (key, entries) in found.items():
            if self._is_cooling(window := self._memory.window(slot), entries):
                outcome = outcome if outcome.span else Outcome(key, [], "cooldown")
                continue
            window = windows.add_steps(window, entries, needs, chain.within)
            span = (
                []
                if outcome.span
                else windows.find_chain(window, needs, chain.within, chain.ordered)
            )
            if span:
                outcome = self._fire(key, slot, window, span)
                continue
            self._memory.keep(slot, window, self._rule.lifetime)
            outcome = outcome if outcome.span else Outcome(key, [], _progress(window, chain))
        return outcome


def _progress(window: Window, chain: Chain) -> str:
    within = _span_text(chain.within)
    for number, stage in enumerate(chain.stages):
        if (seen := sum(each.step == number for each in window.entries)) < stage.at_least:
            return f"step {number + 1} has {seen} of {stage.at_least} within {within}"
    return f"every step was seen, but not in order within {within}"
