"""Chooses among a minion's masters, so that one that hangs does not delay one that works."""

import queue
import random
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from sentinel.core.config.settings import MinionSettings

#: How long a master has to answer before the next is asked as well.
_HEAD_START = 0.25

Reply = TypeVar("Reply")


class Masters:
    def __init__(self, settings: MinionSettings, resolve: Callable[[str], list[str]]) -> None:
        self._names, self._resolve = list(settings.master), resolve
        if settings.random_master:
            random.shuffle(self._names)
        #: The last that worked comes first, and the last that failed comes last.
        self._ranks: dict[str, int] = {}

    def note(self, address: str, *, works: bool) -> None:
        ranks = [0, *self._ranks.values()]
        self._ranks[address] = min(ranks) - 1 if works else max(ranks) + 1

    def addresses(self, unresolved: Callable[[str], object] = lambda _: None) -> list[str]:
        found: dict[str, None] = {}
        for name in self._names:
            if not (addresses := self._resolve(name)):
                unresolved(name)
            found |= dict.fromkeys(addresses)
        return sorted(found, key=lambda address: self._ranks.get(address, 0))


def as_they_answer(
    addresses: list[str], ask: Callable[[str], Reply]
) -> Iterator[tuple[str, Reply | Exception]]:
    """Each master's reply, or what asking it raised. One is asked only if the caller goes on."""
    replies: queue.SimpleQueue[tuple[str, Reply | Exception]] = queue.SimpleQueue()

    def attempt(address: str) -> None:
        try:
            replies.put((address, ask(address)))
        except Exception as error:
            replies.put((address, error))

    unasked, awaited = addresses[::-1], 0
    while unasked or awaited:
        if unasked:
            threading.Thread(target=attempt, args=(unasked.pop(),), daemon=True).start()
            awaited += 1
        try:
            reply = replies.get(timeout=_HEAD_START if unasked else None)
        except queue.Empty:
            continue
        awaited -= 1
        yield reply
