"""Logs and audits refused operations, at a limited rate so that no caller can flood the log."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sentinel.control.eventlog import log
from sentinel.core.store.database import Store
from sentinel.model.errors import Refused
from sentinel.model.values import normalise

#: The limit for each user. The last one that is logged says so.
MAX_PER_MINUTE = 100

_lock = threading.Lock()
_counts: dict[int, Counter[str]] = {}


def _count(user: str) -> int:
    with _lock:
        if (minute := int(time.monotonic() // 60)) not in _counts:
            _counts.clear()
        (counts := _counts.setdefault(minute, Counter()))[user] += 1
        return counts[user]


@contextmanager
def log_refusals(store: Store, user: str, operation: str) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if (count := _count(user)) <= MAX_PER_MINUTE:
            note = "; no more are logged this minute" if count == MAX_PER_MINUTE else ""
            reason = error.message + note
            data = normalise({"user": user, "operation": operation, "reason": reason})
            with store.transaction() as tx:
                log.emit(tx, "sentinel/audit/refused", data)
        raise
