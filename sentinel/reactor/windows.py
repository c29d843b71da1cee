"""What a rule remembers for one key, and counting within a span of event time. Pure."""

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from sentinel.model.events import Event

#: Sightings kept per key beyond those needed to fire; it only matters when origins lag.
_SPARE = 1000
_SPARE_PER_STEP = 100


class WindowEntry(NamedTuple):
    time: float
    origin: str
    event: str
    #: What `distinct` tells apart; without it, the event's id.
    value: str
    step: int = 0
    #: A local user could have forged its event.
    unconfirmed: bool = False


class AbsenceTimer(msgspec.Struct, frozen=True):
    """The last event of a key that must not fall silent."""

    event: Event
    key: list[Any]


class Window(msgspec.Struct, frozen=True, omit_defaults=True):
    #: In order of time.
    sightings: tuple[WindowEntry, ...] = ()
    fired: float | None = None
    vigil: AbsenceTimer | None = None
    #: When it last fired on unconfirmed events. That cooldown holds back only more of those, so
    #: that forged lines cannot hide a real attack.
    fired_unconfirmed: float | None = None

    def is_cooling(self, time: float, cooldown: float | None, *, unconfirmed: bool = False) -> bool:
        """Measured both ways, so that a clock set back does not stretch it."""
        firings = (self.fired, self.fired_unconfirmed if unconfirmed else None)
        return any(at is not None and abs(time - at) < (cooldown or 0) for at in firings)

    def holding(self, sightings: Iterable[WindowEntry]) -> "Window":
        return Window(tuple(sightings), self.fired, None, self.fired_unconfirmed)


def _fresh(window: Window, new: WindowEntry, within: float) -> list[WindowEntry]:
    """Each origin ages only its own sightings, so one host's backlog can still meet another's."""
    return [
        old
        for old in window.sightings
        if old.origin != new.origin or abs(new.time - old.time) <= within
    ]


def add(
    window: Window, new: WindowEntry, at_least: int, within: float, each: int = 1
) -> tuple[Window, list[WindowEntry]]:
    """The window with one more sighting, and the fullest span of `within` that holds it."""
    kept, same = _fresh(window, new, within), (new.value, new.origin, new.unconfirmed)
    alike = [old for old in kept if (old.value, old.origin, old.unconfirmed) == same]
    for old in alike[: max(0, len(alike) + 1 - each)]:
        kept.remove(old)
    bisect.insort_right(kept, new, key=lambda sighting: sighting.time)
    times = [sighting.time for sighting in kept]
    best: list[WindowEntry] = []
    end = -1
    for start in range(bisect.bisect_left(times, new.time - within), len(kept)):
        if times[start] > new.time:
            break
        # A later start helps only if the span then reaches further.
        if (reach := bisect.bisect_right(times, times[start] + within)) > end:
            end, span = reach, counted(kept[start:reach], each)
            best = max(best, span, key=tally)
    return window.holding(kept[-(at_least * each + _SPARE) :]), best


def counted(span: list[WindowEntry], each: int) -> list[WindowEntry]:
    """The sightings of those values that were seen at least `each` times."""
    if each == 1:
        return span
    times = Counter(sighting.value for sighting in span)
    return [sighting for sighting in span if times[sighting.value] >= each]


def take_back(window: Window, by: WindowEntry, last: float) -> Window:
    """The window without what the same origin saw in the `last` seconds before `by`."""
    return window.holding(
        old
        for old in window.sightings
        if old.origin != by.origin or not 0 <= by.time - old.time <= last
    )


def tally(span: list[WindowEntry]) -> int:
    return len({sighting.value for sighting in span})


def add_steps(
    window: Window, new: list[WindowEntry], needs: Sequence[int], within: float
) -> Window:
    """`new` is one event, once for each step that it could be."""
    kept = _fresh(window, new[0], within)
    for sighting in new:
        bisect.insort_right(kept, sighting, key=lambda each: each.time)
        alike = [each for each in kept if each.step == sighting.step]
        if len(alike) > needs[sighting.step] + _SPARE_PER_STEP:
            kept.remove(alike[0])
    return window.holding(kept)


def find_chain(
    window: Window, needs: Sequence[int], within: float, ordered: bool
) -> list[WindowEntry]:
    """Sightings that complete every step, no event serving twice; nothing if there are none."""
    seen = window.sightings
    if any(sum(each.step == step for each in seen) < need for step, need in enumerate(needs)):
        return []
    for end in reversed(range(len(seen))):
        if ordered and seen[end].step != len(needs) - 1:
            continue
        # Going back and taking the latest that fits makes the shortest chain.
        left, chain, used = list(needs), [], set()
        for each in reversed(seen[: end + 1]):
            if seen[end].time - each.time > within:
                break
            is_next = not (ordered and any(left[each.step + 1 :]))
            if left[each.step] and is_next and each.event not in used:
                left[each.step] -= 1
                used.add(each.event)
                chain.append(each)
                if not any(left):
                    return chain[::-1]
    return []
