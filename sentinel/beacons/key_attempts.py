"""Holds back a client's refused SSH keys for a moment, to see whether they end in a login.

Some tools open a connection for each key that they have. Those failures are no attack, but only
the login after them shows that.
"""

import time
from typing import Any

import msgspec

from sentinel.beacons.bounded import drop_oldest
from sentinel.model.records import EventRecord, Record

#: How long after a client's first held failure its login may come.
HOLD_SECONDS = 8.0
#: No client has more keys than this. Past either limit, failures are sent at once.
_MAX_PER_CLIENT, _MAX_CLIENTS = 20, 20
_MAX_KNOWN = 2048


def _is_refused_key(record: EventRecord) -> bool:
    """Whether a key was refused for an existing account, which sshd calls "authenticating user"."""
    data = record.data
    return data.get("method") == "preauth" and "authenticating user " in str(data.get("line"))


class KeyAttempts:
    """Delays refused-key events, and sets `ends_in_login` on them if a login follows."""

    def __init__(self, stored: Any) -> None:
        #: The held events, by address. They are stored with the position, so a crash loses none.
        self._held = msgspec.convert(stored or {}, dict[str, list[EventRecord]])
        self._due = dict.fromkeys(self._held, time.monotonic())
        #: Addresses that have had a key refused. The first failure of any other is not held.
        self._known: dict[str, None] = {}

    def memory(self) -> Any:
        return msgspec.to_builtins(self._held)

    def seconds_until_due(self) -> float | None:
        return max(0, min(self._due.values()) - time.monotonic()) if self._due else None

    def hold_back(self, records: list[Record]) -> list[Record]:
        """Return the records to send now. Those of one address stay in order."""
        to_send: list[Record] = []
        for record in records:
            if isinstance(record, EventRecord) and (self._held or _is_refused_key(record)):
                to_send += self._hold_or_release(record)
            else:
                to_send.append(record)
        for address in [each for each, due in self._due.items() if due <= time.monotonic()]:
            to_send += self._release(address)
        return to_send

    def _release(self, address: str) -> list[EventRecord]:
        self._due.pop(address, None)
        return self._held.pop(address, [])

    def _hold_or_release(self, record: EventRecord) -> list[EventRecord]:
        address, user = str(record.data.get("address")), record.data.get("user")
        held = self._held.get(address, [])
        is_same_user = all(each.data["user"] == user for each in held)
        if record.tag.endswith("/accepted") and is_same_user:
            for each in held:
                each.data["ends_in_login"] = True
        elif _is_refused_key(record):
            has_room = len(held) < _MAX_PER_CLIENT if held else len(self._held) < _MAX_CLIENTS
            if address in self._known and is_same_user and has_room:
                self._held[address] = [*held, record]
                self._due.setdefault(address, time.monotonic() + HOLD_SECONDS)
                return []
            self._known[address] = None
            drop_oldest(self._known, _MAX_KNOWN)
        return [*self._release(address), record]
