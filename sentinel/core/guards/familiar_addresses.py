"""Remembers the addresses that have logged in during the last week.

The master keeps the whole fleet's. A minion keeps its own, for the rules that run on it.
"""

import contextlib
import time
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Annotated, NamedTuple

import msgspec

from sentinel.core.store.connection import Reader, query_among
from sentinel.core.store.database import Store, Transaction
from sentinel.model.events import Event
from sentinel.model.leases import Instant
from sentinel.model.limits import TriggerEvidence
from sentinel.model.network import Network, address_key, key_range, parse_address
from sentinel.model.units import format_time
from sentinel.model.values import printable

WEEK = 7 * 86400
#: A login is stored for longer than it counts, for the events that arrive late.
KEPT = 2 * WEEK
#: Tag endings that report logins: a beacon's event, and a minion's list of earlier logins.
ACCEPTED, FOUND = "/accepted", "/logins"
MAX_FOUND = 2000
_COLUMNS = "address, first, first_received, last, minion, account"
_FAR_FUTURE = 2e11


class FoundLogin(msgspec.Struct, frozen=True):
    """A login that is still open, or that was logged before Sentinel watched the host."""

    address: str
    user: str
    first: Instant
    last: Instant


_FoundLogins = Annotated[list[FoundLogin], msgspec.Meta(max_length=MAX_FOUND)]


class FamiliarAddress(NamedTuple):
    """An address that has logged in: the first and last time, and the last host and user."""

    address: str
    first: float
    #: When the first login's event was received. It gives the order when a log has only whole
    #: seconds, or a clock was set back.
    first_received: float
    last: float
    minion: str
    user: str

    def describe(self) -> str:
        when = format_time(self.last)[:19]
        return f"{printable(self.user)} logged in to {self.minion} from {self.address} at {when}Z"


def _select(db: Reader, where: str, *params: object) -> list[FamiliarAddress]:
    rows = db.query(f"SELECT {_COLUMNS} FROM familiar WHERE {where}", *params)
    return [FamiliarAddress(*row) for row in rows]


def _logins_in(event: Event) -> Iterator[FamiliarAddress]:
    data, received, found = event.data, event.received, list[FoundLogin]()
    # A minion's list may overtake a backlog of events, so its arrival time gives no order.
    arrival = _FAR_FUTURE if event.tag.endswith(FOUND) else received
    if event.tag.startswith("sentinel/beacon/") and event.tag.endswith(ACCEPTED):
        found = [
            FoundLogin(str(data.get("address")), str(data.get("user")), event.time, event.time)
        ]
    elif event.tag == f"sentinel/minion/{event.origin}{FOUND}":
        with contextlib.suppress(msgspec.ValidationError):
            found = msgspec.convert(data.get("logins"), _FoundLogins)
    for each in found:
        first, last = min(each.first, received), min(each.last, received)
        user = each.user[:64].replace("\0", "")
        yield FamiliarAddress(each.address, first, arrival, last, event.origin, user)


def _merge_logins(one: FamiliarAddress, other: FamiliarAddress) -> FamiliarAddress:
    earlier, later = sorted((one, other), key=lambda each: each.first)
    if later.first - earlier.last > WEEK:
        return later
    latest = max(one, other, key=lambda each: each.last)
    arrival = min(one.first_received, other.first_received)
    return latest._replace(first=earlier.first, first_received=arrival)


def record_logins(tx: Transaction, events: Iterable[Event]) -> None:
    """Store the logins among these events."""
    logins: dict[str, FamiliarAddress] = {}
    for event in events:
        for login in _logins_in(event) if event.tag.endswith((ACCEPTED, FOUND)) else ():
            try:
                key = address_key(address := parse_address(login.address))
            except ValueError:
                continue
            known = [logins[key]] if key in logins else _select(tx, "key = ?", key)
            logins[key] = reduce(_merge_logins, known, login._replace(address=str(address)))
    if logins:
        updates = ", ".join(f"{name} = excluded.{name}" for name in _COLUMNS.split(", "))
        rows = [(key, *login) for key, login in logins.items()]
        tx.insert_many(
            "familiar", f"key, {_COLUMNS}", rows, f"ON CONFLICT (key) DO UPDATE SET {updates}"
        )


def login_before(db: Reader, network: Network, evidence: TriggerEvidence) -> FamiliarAddress | None:
    """An address in the network that logged in during the week before the evidence began."""
    found = _select(
        db,
        "key BETWEEN ? AND ? AND last >= ? AND (first < ? OR first_received < ?) LIMIT 1",
        *key_range(network),
        evidence.began - WEEK,
        evidence.began,
        evidence.received,
    )
    return next(iter(found), None)


def with_logins(db: Reader, networks: Iterable[Network]) -> set[Network]:
    """Those of the networks that have a login on record. Single addresses share one query."""
    ranges = {network: key_range(network) for network in networks}
    singles = {first: network for network, (first, last) in ranges.items() if first == last}
    rows = query_among(db, "SELECT key FROM familiar WHERE key IN", list(singles))
    in_range = "SELECT 1 FROM familiar WHERE key BETWEEN ? AND ? LIMIT 1"
    wider = (n for n, keys in ranges.items() if keys[0] != keys[1] and db.query(in_range, *keys))
    return {*(singles[key] for (key,) in rows), *wider}


def forget(tx: Transaction, network: Network) -> None:
    """Forget a blocked network's logins, so that a guessed password does not exempt it later."""
    tx.execute("DELETE FROM familiar WHERE key BETWEEN ? AND ?", *key_range(network))


def logins_since(db: Reader, instant: float) -> list[FamiliarAddress]:
    return _select(db, "last >= ? ORDER BY key", instant)


def prune(store: Store) -> None:
    """For a minion. A master has many more addresses, and deletes them in batches."""
    store.delete_where("familiar", "last < ?", time.time() - KEPT)
