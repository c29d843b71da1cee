"""Sends the audit trail's checkpoints out as events."""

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

_LAST_WORD_SECONDS = 1.0


def _unsigned(db: Reader) -> chain.Link | None:
    """The oldest entry that no checkpoint covers."""
    latest = signed_checkpoints.stored(db, "checkpoint")
    return next(iter(chain.after(db, latest.seq if latest else 0, 1)), None)


class Checkpoints:
    def __init__(self, store: Store, keys: MasterKeys, interval: float) -> None:
        self._store = store
        self._keys = keys
        self._interval = interval

    def step(self) -> None:
        """It goes by the entry's own age, so a master that keeps crashing still signs."""
        if link := _unsigned(self._store):
            entry, now = link.entry(), time.time()
            earliest, latest = format_time(now - self._interval), format_time(now)
            if not (entry and earliest < entry.time <= latest):
                self._sign()

    def _sign(self) -> None:
        with self._store.transaction() as tx:
            if _unsigned(tx) and (newest := chain.last(tx)):
                seal = signed_checkpoints.sign(self._keys, "checkpoint", newest)
                signed_checkpoints.keep(tx, seal)
                log.emit(tx, signed_checkpoints.CHECKPOINT_TAG, seal.view())

    def close(self) -> None:
        """A stopped master leaves nothing unsigned, unless its store does not answer."""

        def sign() -> None:
            with contextlib.suppress(SentinelError):
                if _unsigned(self._store):
                    self._sign()

        (thread := threading.Thread(target=sign, daemon=True)).start()
        thread.join(_LAST_WORD_SECONDS)
