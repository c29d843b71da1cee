"""Whether a minion is in a target, for threads that must not wait for its pillar to render."""

import logging
import threading
import time
from collections.abc import Callable
from functools import lru_cache

from sentinel.control.jobs.fleet import Fleet
from sentinel.core.targeting.expression import parse
from sentinel.core.targeting.matching import reads
from sentinel.model.errors import explain
from sentinel.model.values import printable

log = logging.getLogger(__name__)

_MAX_ANSWERS = 200_000
#: While answers keep changing, `on_change` is called this often.
_REPORT_INTERVAL = 5.0


class PillarMatches:
    """Keeps the last answer for each target by pillar and each minion, and renews it when it is
    asked for, on a thread of its own. Any other target is answered at once."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._reads_pillar = lru_cache(maxsize=4096)(
            lambda target: "pillar" in reads(parse(target, "compound", fleet.nodegroups))
        )
        #: Called on that thread, after an answer has become known or has changed.
        self.on_change: Callable[[], object] = lambda: None
        self._changed = threading.Condition()
        self._answers: dict[tuple[str, str], bool] = {}
        #: An ordered set. Its first is being renewed, and the thread runs while it has any.
        self._wanted: dict[tuple[str, str], None] = {}

    def last_answer(self, target: str, minion: str, patience: float = 0) -> bool | None:
        """Wait up to `patience` seconds for a new answer. None if there has never been one."""
        if not self._reads_pillar(target):
            return self._fleet.includes(target, minion)
        with self._changed:
            if not self._wanted:
                threading.Thread(target=self._renew, name="pillar targets", daemon=True).start()
            self._wanted[target, minion] = None
            self._changed.wait_for(lambda: (target, minion) not in self._wanted, max(0, patience))
            return self._answers.get((target, minion))

    def includes(self, target: str, minion: str, patience: float) -> bool:
        """Like `last_answer`, but the first answer is waited for, however long that takes."""
        if (target, minion) in self._answers or not self._reads_pillar(target):
            return bool(self.last_answer(target, minion, patience))
        answer = self._fleet.includes(target, minion)
        with self._changed:
            self._remember((target, minion), answer)
        return answer

    def _remember(self, key: tuple[str, str], answer: bool) -> bool:
        """Store an answer, and return whether it is new or has changed."""
        before = self._answers.pop(key, None)
        if len(self._answers) >= _MAX_ANSWERS:
            del self._answers[next(iter(self._answers))]
        self._answers[key] = answer
        return answer != before

    def _renew(self) -> None:
        has_news, reported, has_more = False, time.monotonic(), True
        while has_more:
            with self._changed:
                key = next(iter(self._wanted))
            try:
                answer = self._fleet.includes(*key)
            except Exception as error:
                log.error("the pillar of %s, for a target: %s", key[1], printable(explain(error)))
                answer = None
            with self._changed:
                has_news |= answer is not None and self._remember(key, answer)
                del self._wanted[key]
                has_more = bool(self._wanted)
                self._changed.notify_all()
            if has_news and (not has_more or time.monotonic() - reported > _REPORT_INTERVAL):
                has_news, reported = False, time.monotonic()
                self.on_change()
