"""Waits for minions' returns, and says why when one does not come."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from sentinel.control.eventlog import log
from sentinel.control.jobs import encrypted_returns, outbox
from sentinel.control.jobs.submit import Submitted
from sentinel.master.services import Services
from sentinel.model.jobs import EXIT_STATUS
from sentinel.model.names import MASTER
from sentinel.model.values import Data

#: How long a minion has to take a job, unless the caller says.
DEFAULT_TIMEOUT = 5.0
_CHECK_INTERVAL = 0.25


def absent(minion: str, status: str, why: str) -> Data:
    return _reply(minion, status, f"Minion did not return. [{why}]", EXIT_STATUS[status])


def _reply(minion: str, status: str, value: Any, retcode: int) -> Data:
    return {"minion": minion, "status": status, "return": value, "retcode": retcode}


class _Awaited(NamedTuple):
    jid: str
    overdue: float


class Returns:
    """Follows the log for the returns of some jobs."""

    def __init__(self, services: Services, timeout: float | None, *, queued: bool) -> None:
        """Create it before submitting the jobs, so that no return is missed."""
        self._services = services
        self._timeout = timeout
        self._queued = queued
        self._follower = log.Follower(services.store, log.head(services.store))
        self._next_check = 0.0
        self.pending: dict[str, _Awaited] = {}

    def close(self) -> None:
        self._follower.close()

    def expect(self, job: Submitted) -> list[Data]:
        """Start waiting for a job. Return the replies for minions that are not connected."""
        awaited = _Awaited(job.jid, time.monotonic() + (self._timeout or DEFAULT_TIMEOUT))
        self.pending |= dict.fromkeys(set(job.minions) - set(job.skipped), awaited)
        return [absent(minion, "not_connected", "Not connected") for minion in job.skipped]

    def take(self, until: float | None = None) -> Iterator[Data | None]:
        """Wait briefly, and yield the replies that have come, and then None."""
        end = min(self._next_check, until or self._next_check)
        for event in self._follower.take(max(0, end - time.monotonic())):
            awaited = self.pending.get(event.origin)
            if awaited and event.tag.startswith(f"sentinel/job/{awaited.jid}/ret/"):
                del self.pending[event.origin]
                data = encrypted_returns.with_original_return(self._services.store, event)
                yield _reply(event.origin, data["status"], data["return"], data["retcode"])
        if (now := time.monotonic()) >= self._next_check:
            self._next_check = now + _CHECK_INTERVAL
            for jid in {awaited.jid for awaited in self.pending.values() if awaited.overdue <= now}:
                yield from self._give_up(jid)
        yield None

    def _give_up(self, jid: str) -> Iterator[Data]:
        store = self._services.store
        states = outbox.states(store, jid)
        for minion in sorted(name for name, awaited in self.pending.items() if awaited.jid == jid):
            state = states.get(minion, "expired")
            connected = minion == MASTER or minion in self._services.connected
            if state not in outbox.OPEN and outbox.returns(store, jid, [minion]):
                continue  # Its return is in the log, further on.
            if (state == "delivered" or minion == MASTER) and connected and not self._timeout:
                continue
            del self.pending[minion]
            if state == "queued" and self._queued:
                yield absent(minion, "no_response", f"Queued as job {jid}")
            elif connected:
                yield absent(minion, "no_response", "No response")
            else:
                yield absent(minion, "no_response", "No response; it has since disconnected")
