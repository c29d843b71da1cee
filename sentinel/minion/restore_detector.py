"""Notices that the minion's store was put back to an earlier copy, and so has forgotten things.

It may have run jobs and taken leases since. Its master remembers them, and is asked.
"""

import time

from sentinel.core.atomic_write import write_once
from sentinel.core.store.schema import counter, set_counter
from sentinel.minion.schedule.schedule_store import forget_timers
from sentinel.minion.services import MinionServices

_STAMP, _PENDING, _CAUGHT_UP_AT = "stamp", "restored", "settled"
#: How long beacons are given to read again what they had read since the copy was made.
_REREADING_SECONDS = 60


class RestoreDetector:
    """Tracks whether the store has been restored, until a master has filled in the gap."""

    def __init__(self, services: MinionServices) -> None:
        self._services = services

    def check_stamp(self) -> None:
        """Detect a copied folder by a file's change time (ctime), which no tool can copy."""
        stamp = self._services.config.paths.state / "stamp"
        write_once(stamp, b"")
        changed, known = stamp.stat().st_ctime_ns, counter(self._services.store, _STAMP)
        if known != changed:
            if known:
                self.record_restore("its folder is a copy")
            with self._services.spool.urgent() as tx:
                set_counter(tx, _STAMP, changed)

    def record_restore(self, reason: str) -> None:
        with self._services.spool.urgent() as tx:
            set_counter(tx, _PENDING, 1)
            self._services.inbox.interrupt_queued(tx)
            forget_timers(tx)
            self._services.spool.notice(tx, "restored", {"reason": reason})

    def is_pending(self) -> bool:
        return bool(counter(self._services.store, _PENDING))

    def may_repeat_events(self) -> bool:
        """Whether beacons may be sending old events again. Only the master can then judge them."""
        since = time.time() - counter(self._services.store, _CAUGHT_UP_AT)
        return self.is_pending() or abs(since) < _REREADING_SECONDS

    def note_caught_up(self) -> None:
        with self._services.spool.urgent() as tx:
            set_counter(tx, _PENDING, 0)
            set_counter(tx, _CAUGHT_UP_AT, int(time.time()))
