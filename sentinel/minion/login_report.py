"""Tells the master of the logins that make an address familiar, and that no beacon has reported."""

import time
from collections.abc import Iterable
from pathlib import Path

import msgspec

from sentinel.beacons import health, past_logins
from sentinel.core.guards import familiar_addresses
from sentinel.core.guards.familiar_addresses import MAX_FOUND, FoundLogin
from sentinel.core.spool import Spool
from sentinel.core.store.database import Store
from sentinel.core.store.schema import counter, set_counter
from sentinel.model.events import Event
from sentinel.model.values import normalise

_INTERVAL = 60.0
#: An open login is reported again this often, so that its address stays familiar.
_RENEWAL = 86400
_PAST_WAS_READ = "past logins"


class LoginReport:
    """Reports the open SSH logins every minute, and the past week's logins once."""

    def __init__(self, store: Store, spool: Spool, minion: str) -> None:
        self._store, self._spool, self._minion = store, spool, minion
        self._started = time.time()
        self.pause = 0.0

    def step(self) -> None:
        self.pause = _INTERVAL
        familiar_addresses.prune(self._store)
        if logins := list(past_logins.open_logins()):
            known = {
                each.address
                for each in familiar_addresses.logins_since(self._store, time.time() - _RENEWAL)
            }
            self._report(each for each in logins if each.address not in known)
        if not counter(self._store, _PAST_WAS_READ):
            self._report_the_past_week()

    def _report_the_past_week(self) -> None:
        """Read the log that ssh_auth follows, since that beacon starts at the log's end."""
        beacon = health.report(self._store).get("ssh_auth")
        if not (beacon and beacon["healthy"] and (source := beacon["source"])):
            return
        if source.startswith("/"):
            logins = past_logins.logged_in_file(Path(source))
        else:
            logins = past_logins.logged_in_journal()
        self._report(each for each in logins if each.first < self._started)
        with self._spool.urgent() as tx:
            set_counter(tx, _PAST_WAS_READ, 1)

    def _report(self, logins: Iterable[FoundLogin]) -> None:
        by_address: dict[str, FoundLogin] = {}
        for each in sorted(logins, key=lambda each: each.first):
            first = by_address.pop(each.address, each).first
            by_address[each.address] = FoundLogin(each.address, each.user[:64], first, each.last)
        if latest := list(by_address.values())[-MAX_FOUND:]:
            data, now = {"logins": normalise(msgspec.to_builtins(latest))}, time.time()
            tag = f"sentinel/minion/{self._minion}{familiar_addresses.FOUND}"
            with self._spool.urgent() as tx:
                self._spool.notice(tx, familiar_addresses.FOUND.lstrip("/"), data)
                familiar_addresses.record_logins(tx, [Event("", tag, now, self._minion, data, now)])
