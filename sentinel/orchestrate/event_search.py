"""Finds the events that a step waits for, or that are a wave's alarm."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeVar

from sentinel.control.eventlog import log
from sentinel.core.targeting import tag_matcher
from sentinel.model.events import Event
from sentinel.model.values import Data
from sentinel.orchestrate.rendering import NotRendered
from sentinel.orchestrate.run_transaction import RunTransaction

_PAGES_PER_TURN = 20

Verdict = TypeVar("Verdict")


class EventSearch(Generic[Verdict]):
    """Yields each event after a position that matches a pattern, with what `judge` made of it.

    It stops at the first event that has yet to be judged, since `judge` runs on another thread.
    """

    def __init__(
        self,
        run_tx: RunTransaction,
        step: str,
        pattern: str,
        position: int,
        judge: Callable[[Event, int, Data], Verdict],
    ) -> None:
        self._run_tx, self._step, self._judge = run_tx, step, judge
        self._matches = tag_matcher(pattern)
        #: Afterwards: where the next search starts, the time before which it has missed no event,
        #: and whether there is more to read at once.
        self.position = position
        self.complete_until = -math.inf
        self.has_backlog = False

    def __iter__(self) -> Iterator[tuple[Event, Verdict]]:
        run_tx = self._run_tx
        for _ in range(_PAGES_PER_TURN):
            if not (page := log.read_with_positions(run_tx.tx, self.position)):
                self.complete_until = run_tx.now
                return
            found = [
                (position, event, partial(self._judge, event, position))
                for position, event in page
                if self._matches(event.tag)
            ]
            for position, _event, judge in found:
                run_tx.render_ahead((self._step, position), judge)
            for position, event, judge in found:
                try:
                    verdict = run_tx.render((self._step, position), judge)
                except NotRendered:
                    self.complete_until = min(event.received, run_tx.now)
                    return
                self.position = position
                yield event, verdict
            self.position = page[-1][0]
        self.has_backlog = True
