"""Signs the audit trail at intervals, and logs each checkpoint as an event."""

import contextlib
import threading
import time

from sentinel.bus.keys import MasterKeys
from sentinel.control.audit import chain, signed_checkpoints
from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store
from sentinel.model.errors import SentinelError
from sentinel.model.units import format_time

_CLOSE_TIMEOUT = 1.0


def _oldest_unsigned(db: Reader) -> chain.Link | None:
    """The oldest entry that no checkpoint covers."""
    latest = signed_checkpoints.stored(db, "checkpoint")
    return next(iter(chain.after(db, latest.seq if latest else 0, 1)), None)


class Checkpoints:
    def __init__(self, store: Store, keys: MasterKeys, interval: float) -> None:
        self._store = store
        self._keys = keys
        self._interval = interval

    def step(self) -> None:
        """Sign when the oldest unsigned entry is an interval old, so restarts cannot delay it."""
        if link := _oldest_unsigned(self._store):
            entry, now = link.entry(), time.time()
            earliest, latest = format_time(now - self._interval), format_time(now)
            if not (entry and earliest < entry.time <= latest):
                self._sign()

    def _sign(self) -> None:
        with self._store.transaction() as tx:
            if _oldest_unsigned(tx) and (newest := chain.last(tx)):
                checkpoint = signed_checkpoints.sign(self._keys, "checkpoint", newest)
                signed_checkpoints.save(tx, checkpoint)
                log.emit(tx, signed_checkpoints.CHECKPOINT_TAG, checkpoint.view())

    def close(self) -> None:
        """Sign what is left when the master stops, unless the store does not answer in time."""

        def sign() -> None:
            with contextlib.suppress(SentinelError):
                if _oldest_unsigned(self._store):
                    self._sign()

        (thread := threading.Thread(target=sign, daemon=True)).start()
        thread.join(_CLOSE_TIMEOUT)
