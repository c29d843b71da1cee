"""What one live rule would have done with the stored events."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import msgspec

from sentinel.control.eventlog import log
from sentinel.master.operations.services import Services
from sentinel.model.errors import NoAnswer, Transient, brief, suggest
from sentinel.model.principal import Principal
from sentinel.model.values import Data
from sentinel.reactor.rules import RuleSet

_ACTIONS_SHOWN = 200
_MAX_SECONDS = 30
#: It shares the master's processor with the reactor.
_one_at_a_time = threading.Lock()


class Trial(msgspec.Struct):
    name: str
    days: Annotated[float, msgspec.Meta(gt=0, le=366)] = 7


def replay(services: Services, principal: Principal, asked: Trial) -> Iterator[Data | None]:
    from sentinel.reactor.replay import OfflineEnvironment, Replay, actions_of

    db, known = services.store, services.rules().by_name
    if asked.name not in known:
        raise NoAnswer(f"there is no rule {brief(asked.name)}", hint=suggest(asked.name, known))
    if not _one_at_a_time.acquire(timeout=5):
        raise Transient("another replay is under way")
    rules, around = RuleSet([known[asked.name]]), OfflineEnvironment(services.fleet.includes)
    position, end = log.position_at(db, time.time() - asked.days * 86400), log.head(db)
    counts, actions, events = Counter[str](), list[Data](), 0
    give_up = time.monotonic() + _MAX_SECONDS
    try:
        with Replay(rules, around, services.config.settings.reactor_max_depth) as run:
            while position < end and time.monotonic() < give_up:
                page, position = log.read(db, position)
                position, events = position if page else end, events + len(page)
                decisions = run.run(page, time.time() if position >= end else None)
                lines = [line for each in decisions for line in actions_of(each)]
                counts.update(line.get("function", "refused") for line in lines)
                actions = [*actions, *lines][-_ACTIONS_SHOWN:]
                yield None
    finally:
        _one_at_a_time.release()
    complete = position >= end
    yield {"events": events, "complete": complete, "counts": dict(counts), "actions": actions}
