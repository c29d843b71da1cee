"""Notices that the minion's store was put back to an earlier copy, and so has forgotten things.

It may have run jobs and taken leases since. Its master remembers them, and is asked.
"""

import time

from sentinel.core.atomic_write import write_once
from sentinel.core.store.schema import counter, set_counter
from sentinel.minion.job_inbox import JobInbox
from sentinel.minion.schedule.schedule_store import forget_timers
from sentinel.minion.services import MinionServices

_STAMP, _PENDING, _SETTLED = "stamp", "restored", "settled"
#: How long beacons are given to read again what they had read since the copy was made.
_REREADING_SECONDS = 60


class RestoreDetector:
    def __init__(self, parts: MinionServices, inbox: JobInbox) -> None:
        self._parts = parts
        self._inbox = inbox

    def check_stamp(self) -> None:
        """No tool can copy a file's change time, so a restored folder has a new one."""
        write_once(stamp := self._parts.config.paths.state / "stamp", b"")
        changed, known = stamp.stat().st_ctime_ns, counter(self._parts.store, _STAMP)
        if known != changed:
            if known:
                self.note("its folder is a copy")
            with self._parts.spool.urgent() as tx:
                set_counter(tx, _STAMP, changed)

    def note(self, reason: str) -> None:
        with self._parts.spool.urgent() as tx:
            set_counter(tx, _PENDING, 1)
            self._inbox.doubt_queued(tx)
            forget_timers(tx)
            self._parts.spool.notice(tx, "restored", {"reason": reason})

    def is_pending(self) -> bool:
        return bool(counter(self._parts.store, _PENDING))

    def may_repeat_events(self) -> bool:
        """Then only the master knows which of them have been acted on."""
        since = time.time() - counter(self._parts.store, _SETTLED)
        return self.is_pending() or abs(since) < _REREADING_SECONDS

    def settle(self) -> None:
        with self._parts.spool.urgent() as tx:
            set_counter(tx, _PENDING, 0)
            set_counter(tx, _SETTLED, int(time.time()))
