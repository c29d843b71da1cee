"""What each minion may send. One that is over waits for credit, and its spool holds the rest."""

import logging
import math
import time
from typing import NamedTuple

from sentinel.bus.wire import Batch
from sentinel.control.eventlog import log as eventlog
from sentinel.core.config.settings import Quota
from sentinel.core.store.database import Store, Transaction
from sentinel.master.intake.allowance import STREAM_SHARES, Allowance
from sentinel.model.records import Lane

log = logging.getLogger(__name__)

_NOTICE_INTERVAL = 600.0
#: What a rate limit has for the one of `rate` and `burst` that is not set.
_RATE, _BURST = 250, 5000
#: Use is stored each time that it has grown by this share, so most commits write nothing more.
_STORED_STEP = 0.01
#: What a commit costs, in records. It keeps a flood of tiny batches within the rate too.
_MIN_RECORDS = 2
#: Near its quota, a minion's batches are stored in slices, so they do not delay others' events.
_SLICES_PER_SECOND = 25
_NEARLY = 0.8
#: What the store adds to a record.
ROW_BYTES = 200
#: While a lane is over its quota, its quiet streams may use this share of the quota's rate ahead of
#: the others, and each this many bytes at once. That is charged too, so the others wait longer.
_QUIET_SHARE, _QUIET_BYTES = 0.5, 32 << 10


def weight(records: list[bytes]) -> int:
    """Estimate the bytes that the records take in the log."""
    return sum(map(len, records)) + len(records) * ROW_BYTES


class _Account(NamedTuple):
    """A lane's two leaky buckets, as the times when they are empty. A batch may overfill one."""

    rate: float = -math.inf
    storage: float = -math.inf
    unstored: int = 0
    warned: float = -math.inf


_UNUSED = _Account()
_Key = tuple[str, Lane]


class Quotas:
    """Charges each batch to its sender's rate and storage quota. Times are monotonic."""

    def __init__(self, store: Store, quota: Quota, *, needs_rate: bool = False) -> None:
        """With `needs_rate`, there is a rate limit even if the quota sets none."""
        self._quota = quota
        has_rate = needs_rate or quota.rate or quota.burst
        self._rate = (quota.rate or _RATE) if has_rate else math.inf
        #: How long a full bucket takes to drain.
        self._burst_seconds = (quota.burst or _BURST) / self._rate if has_rate else math.inf
        self._for_quiet: dict[_Key, Allowance] = {}
        self._accounts: dict[_Key, _Account] = {}
        rows = store.query("SELECT minion, lane, used, noted FROM quotas")
        for minion, lane, used, noted in rows:
            if (seconds_left := used * quota.period - max(0, time.time() - noted)) > 0:
                self._accounts[minion, lane] = _Account(storage=time.monotonic() + seconds_left)

    def open_at(self, minion: str, lane: Lane) -> float:
        """When the lane's next batch may be stored."""
        account = self._accounts.get((minion, lane), _UNUSED)
        return max(account.rate - self._burst_seconds, account.storage - self._quota.period)

    def allows_at_once(self, minion: str, batch: Batch, now: float) -> bool:
        """Whether a quiet stream's batch may be stored now, even if another used up the quota."""
        if self.open_at(minion, batch.lane) <= now:
            return True
        size = max(weight(batch.records), _MIN_RECORDS * ROW_BYTES)
        return self._allowance((minion, batch.lane)).take(batch.stream().number, size, now)

    def _allowance(self, key: _Key) -> Allowance:
        if key not in self._for_quiet:
            storage, share = max(self._quota.storage, 1), _QUIET_SHARE / STREAM_SHARES
            # A record weighs at least a row, so a limit on bytes also limits records.
            rate = min(storage / max(self._quota.period, 1e-6), self._rate * ROW_BYTES) * share
            self._for_quiet[key] = Allowance(rate, min(_QUIET_BYTES, storage * share))
        return self._for_quiet[key]

    def slice_size(self, minion: str, lane: Lane) -> int | None:
        """How many records to take at once, from a lane whose burst is nearly used up."""
        account = self._accounts.get((minion, lane), _UNUSED)
        if account.rate - time.monotonic() > _NEARLY * self._burst_seconds:
            return max(_MIN_RECORDS, int(self._rate / _SLICES_PER_SECOND))
        return None

    def charge(
        self,
        tx: Transaction,
        minion: str,
        batch: Batch,
        *,
        alone: bool = False,
        is_repeat: bool = False,
    ) -> None:
        """Charge a batch when it commits, so that a failing store costs a minion nothing.

        A minion that is `alone` can delay no other, so only its storage counts. A batch that
        `is_repeat` holds only records that were stored before, so only its rate counts.
        """
        records = 0 if alone else max(len(batch.records), _MIN_RECORDS)
        key, size = (minion, batch.lane), weight(batch.records)
        if size > _QUIET_BYTES:
            self._allowance(key).forfeit(batch.stream().number, time.monotonic())
        tx.defer(self._charge_all, (key, records, 0 if is_repeat else size))

    def _charge_all(self, tx: Transaction, charges: list[tuple[_Key, int, int]]) -> None:
        charged: dict[_Key, _Account] = {}
        for key, records, size in charges:
            account = charged.get(key) or self._accounts.get(key, _UNUSED)
            charged[key] = self._charged(tx, key, account, records, size)
        tx.on_commit(lambda: self._accounts.update(charged))

    def _charged(
        self, tx: Transaction, key: _Key, account: _Account, records: int, size: int
    ) -> _Account:
        quota, now, (minion, lane) = self._quota, time.monotonic(), key
        rate, storage, unstored, warned = account
        rate = max(rate, now) + records / self._rate
        storage = max(storage, now) + size * quota.period / max(quota.storage, 1)
        if (unstored := unstored + size) >= quota.storage * _STORED_STEP:
            unstored = 0
            used = (storage - now) / quota.period
            tx.upsert("quotas", {"minion": minion, "lane": lane}, used=used, noted=time.time())
        opens = [(rate - self._burst_seconds, "rate"), (storage - quota.period, "storage")]
        wait, exceeded = max(opens)
        if wait > now and now - warned > _NOTICE_INTERVAL:
            warned = now
            log.warning("%s is over its %s quota, and is slowed", minion, exceeded)
            data = {"id": minion, "lane": lane, "quota": exceeded}
            eventlog.emit(tx, "sentinel/master/slowed", data)
        return _Account(rate, storage, unstored, warned)
