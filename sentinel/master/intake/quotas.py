"""What each minion may send. One that is over waits for credit, and its spool holds the rest."""

import logging
import math
import time
from typing import NamedTuple

from sentinel.bus.wire import Batch
from sentinel.control.eventlog import log as eventlog
from sentinel.core.config.settings import Quota
from sentinel.core.store.database import Store, Transaction
from sentinel.model.records import Lane

log = logging.getLogger(__name__)

_NOTICE_INTERVAL = 600.0
#: Use is stored each time that it has grown by this share, so most commits write nothing more.
_STORED_STEP = 0.01
#: What a commit costs, in records. It keeps a flood of tiny batches within the rate too.
_MIN_RECORDS = 2
#: Near its quota, a minion's batches are stored in slices, so they do not delay others' events.
_SLICES_PER_SECOND = 25
_NEARLY = 0.8
#: What the store adds to a record.
_ROW_BYTES = 200


def weight(records: list[bytes]) -> int:
    """Estimate the bytes that the records take in the log."""
    return sum(map(len, records)) + len(records) * _ROW_BYTES


class _Account(NamedTuple):
    """A lane's two leaky buckets, as the times when they are empty. A batch may overfill one."""

    rate: float = -math.inf
    storage: float = -math.inf
    unstored: int = 0
    warned: float = -math.inf


_UNUSED = _Account()


class Quotas:
    """Charges each batch to its sender's rate and storage quota. Times are monotonic."""

    def __init__(self, store: Store, quota: Quota) -> None:
        self._quota = quota
        #: How long a full bucket takes to drain.
        self._burst_seconds = quota.burst / quota.rate
        self._accounts: dict[tuple[str, Lane], _Account] = {}
        rows = store.query("SELECT minion, lane, used, noted FROM quotas")
        for minion, lane, used, noted in rows:
            if (seconds_left := used * quota.period - max(0, time.time() - noted)) > 0:
                self._accounts[minion, lane] = _Account(storage=time.monotonic() + seconds_left)

    def open_at(self, minion: str, lane: Lane) -> float:
        """When the lane's next batch may be stored."""
        account = self._accounts.get((minion, lane), _UNUSED)
        return max(account.rate - self._burst_seconds, account.storage - self._quota.period)

    def slice_size(self, minion: str, lane: Lane) -> int | None:
        """How many records to take at once, from a lane whose burst is nearly used up."""
        account = self._accounts.get((minion, lane), _UNUSED)
        if account.rate - time.monotonic() > _NEARLY * self._burst_seconds:
            return max(_MIN_RECORDS, self._quota.rate // _SLICES_PER_SECOND)
        return None

    def charge(self, tx: Transaction, minion: str, batch: Batch, *, alone: bool = False) -> None:
        """Charge a batch when it commits, so that a failing store costs a minion nothing.

        A minion that is `alone` can delay no other, so only its storage counts.
        """
        quota, now, size = self._quota, time.monotonic(), weight(batch.records)
        rate, storage, unstored, warned = self._accounts.get(key := (minion, batch.lane), _UNUSED)
        records = 0 if alone else max(len(batch.records), _MIN_RECORDS)
        rate = max(rate, now) + records / quota.rate
        storage = max(storage, now) + size * quota.period / max(quota.storage, 1)
        if (unstored := unstored + size) >= quota.storage * _STORED_STEP:
            unstored = 0
            used = (storage - now) / quota.period
            tx.upsert(
                "quotas", {"minion": minion, "lane": batch.lane}, used=used, noted=time.time()
            )
        opens = [(rate - self._burst_seconds, "rate"), (storage - quota.period, "storage")]
        wait, exceeded = max(opens)
        if wait > now and now - warned > _NOTICE_INTERVAL:
            warned = now
            log.warning("%s is over its %s quota, and is slowed", minion, exceeded)
            data = {"id": minion, "lane": batch.lane, "quota": exceeded}
            eventlog.emit(tx, "sentinel/master/slowed", data)
        tx.defer(self._apply, (key, _Account(rate, storage, unstored, warned)))

    def _apply(self, tx: Transaction, accounts: list[tuple[tuple[str, Lane], _Account]]) -> None:
        tx.on_commit(lambda: self._accounts.update(accounts))
