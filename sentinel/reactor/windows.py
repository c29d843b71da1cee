"""A window is what a rule remembers for one key. These pure functions count within it."""

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from sentinel.model.events import Event

#: Entries kept for a key beyond those needed to fire. They matter only when some origins lag.
_EXTRA_ENTRIES = 1000
_EXTRA_ENTRIES_PER_STEP = 100
#: For a rule that spans beacons, a key keeps this many expired entries and earlier firings, for
#: this many seconds. One beacon's backlog may yet bring the events that belong with them.
_KEPT_FOR_BACKLOG, _BACKLOG_SECONDS = 100, 86400


class WindowEntry(NamedTuple):
    """One event in a window."""

    time: float
    origin: str
    event: str
    #: The value that `distinct` counts. Without `distinct`, the event's id.
    value: str
    step: int = 0
    #: A local user could have forged its event.
    unconfirmed: bool = False


class AbsenceTimer(msgspec.Struct, frozen=True):
    """The last event of a key that must not fall silent."""

    event: Event
    key: list[Any]


class Window(msgspec.Struct, frozen=True, omit_defaults=True):
    """One key's recent events, and when its rule last fired."""

    #: In order of time.
    entries: tuple[WindowEntry, ...] = msgspec.field(default=(), name="sightings")
    fired: float | None = None
    absence: AbsenceTimer | None = msgspec.field(default=None, name="vigil")
    #: When it last fired on unconfirmed events. That cooldown holds back only more of those, so
    #: that forged lines cannot hide a real attack.
    fired_unconfirmed: float | None = None
    #: For a rule that spans beacons: its other recent firings, in order of time.
    fired_before: tuple[float, ...] = ()

    def has_fired(self) -> bool:
        return not (self.fired is None and self.fired_unconfirmed is None and not self.fired_before)

    def is_cooling(self, time: float, cooldown: float | None, *, unconfirmed: bool = False) -> bool:
        """Whether `time` is within the cooldown, on either side: a clock may have been set back."""
        firings = (self.fired, self.fired_unconfirmed if unconfirmed else None, *self.fired_before)
        return any(at is not None and abs(time - at) < (cooldown or 0) for at in firings)

    def with_entries(self, entries: Iterable[WindowEntry]) -> "Window":
        return Window(tuple(entries), self.fired, None, self.fired_unconfirmed, self.fired_before)


def _unexpired_entries(window: Window, new: WindowEntry, within: float) -> list[WindowEntry]:
    """Drop old entries of the new one's origin only, since another host may have a backlog."""
    return [
        old
        for old in window.entries
        if old.origin != new.origin or abs(new.time - old.time) <= within
    ]


def _entries_for_backlog(
    window: Window, new: WindowEntry, within: float, needed: int
) -> list[WindowEntry]:
    """Like `_unexpired_entries`, but the latest of the expired entries stay too."""
    kept = _unexpired_entries(window, new, _BACKLOG_SECONDS + within)
    expired = [old for old in kept if old.origin == new.origin and new.time - old.time > within]
    dropped = set(expired[: -(needed + _KEPT_FOR_BACKLOG)])
    return [old for old in kept if old not in dropped] if dropped else kept


def after_firing(window: Window, at: float, within: float, cooldown: float | None) -> Window:
    """The window of a rule that spans beacons, once it has fired on events that end `at`.

    Entries and firings of other times stay: the events came out of order if there are any.
    """
    entries = (old for old in window.entries if not -within <= old.time - at <= (cooldown or 0))
    firings = (*window.fired_before, window.fired) if cooldown else ()
    recent = sorted(t for t in firings if t is not None and abs(at - t) < _BACKLOG_SECONDS)
    return Window(tuple(entries), fired_before=tuple(recent[-_KEPT_FOR_BACKLOG:]))


def _only_appends(window: Window, new: WindowEntry, at_least: int, within: float) -> bool:
    """Whether the entry is the latest, has a new value, and shares one span with all the others."""
    entries = window.entries
    return not entries or (
        len(entries) < at_least
        and entries[-1].time <= new.time <= entries[0].time + within
        and new.value not in [old.value for old in entries]
    )


def add(
    window: Window,
    new: WindowEntry,
    at_least: int,
    within: float,
    each: int = 1,
    *,
    spans_beacons: bool = False,
) -> tuple[Window, list[WindowEntry]]:
    """Return the window with the new entry, and the fullest `within` span that holds the entry."""
    if each == 1 and _only_appends(window, new, at_least, within):
        return window.with_entries(span := [*window.entries, new]), span
    if spans_beacons:
        kept = _entries_for_backlog(window, new, within, at_least * each)
        replaceable = [old for old in kept if 0 <= new.time - old.time <= within]
    else:
        kept = replaceable = _unexpired_entries(window, new, within)
    same = (new.value, new.origin, new.unconfirmed)
    alike = [old for old in replaceable if (old.value, old.origin, old.unconfirmed) == same]
    for old in alike[: max(0, len(alike) + 1 - each)]:
        kept.remove(old)
    bisect.insort_right(kept, new, key=lambda entry: entry.time)
    times = [entry.time for entry in kept]
    best: list[WindowEntry] = []
    end = -1
    for start in range(bisect.bisect_left(times, new.time - within), len(kept)):
        if times[start] > new.time:
            break
        # A later start helps only if the span then reaches further.
        if (reach := bisect.bisect_right(times, times[start] + within)) > end:
            end, span = reach, counted(kept[start:reach], each)
            best = max(best, span, key=count_distinct)
    return window.with_entries(kept[-(at_least * each + _EXTRA_ENTRIES) :]), best


def counted(span: list[WindowEntry], each: int) -> list[WindowEntry]:
    """The entries whose values were seen at least `each` times."""
    if each == 1:
        return span
    times = Counter(entry.value for entry in span)
    return [entry for entry in span if times[entry.value] >= each]


def take_back(window: Window, by: WindowEntry, last: float) -> Window:
    """The window without what the same origin saw in the `last` seconds before `by`."""
    return window.with_entries(
        old
        for old in window.entries
        if old.origin != by.origin or not 0 <= by.time - old.time <= last
    )


def count_distinct(span: list[WindowEntry]) -> int:
    return len({entry.value for entry in span})


def add_steps(
    window: Window,
    new: list[WindowEntry],
    needs: Sequence[int],
    within: float,
    *,
    spans_beacons: bool = False,
) -> Window:
    """`new` is one event, once for each step that it could be."""
    kept = _unexpired_entries(window, new[0], within + (_BACKLOG_SECONDS if spans_beacons else 0))
    for entry in new:
        bisect.insort_right(kept, entry, key=lambda each: each.time)
        alike = [each for each in kept if each.step == entry.step]
        if len(alike) > needs[entry.step] + _EXTRA_ENTRIES_PER_STEP:
            kept.remove(alike[0])
    return window.with_entries(kept)


def find_chain(
    window: Window, needs: Sequence[int], within: float, ordered: bool
) -> list[WindowEntry]:
    """The entries that complete every step, with no event used twice. Empty if there are none."""
    seen = window.entries
    if any(sum(each.step == step for each in seen) < need for step, need in enumerate(needs)):
        return []
    for end in reversed(range(len(seen))):
        if ordered and seen[end].step != len(needs) - 1:
            continue
        # Going back and taking the latest that fits makes the shortest chain.
        still_needed, chain, used = list(needs), [], set()
        for each in reversed(seen[: end + 1]):
            if seen[end].time - each.time > within:
                break
            is_next = not (ordered and any(still_needed[each.step + 1 :]))
            if still_needed[each.step] and is_next and each.event not in used:
                still_needed[each.step] -= 1
                used.add(each.event)
                chain.append(each)
                if not any(still_needed):
                    return chain[::-1]
    return []
