"""Keeps the original of a return whose secrets are masked in the event log.

Whoever started the job, and a playbook's later steps, need the real value. It is encrypted with a
key from the master's key folder, so neither a reader of events nor a copy of the store has it.
"""

import time
from typing import Any

import msgspec

from sentinel.core.store import encryption
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.events import Event
from sentinel.model.values import Data, to_json

#: In a return event's data; true if the original is kept here.
REDACTED_FIELD = "redacted"


def store_original(tx: Transaction, event_id: str, value: Any) -> None:
    sql = "INSERT INTO sealed_returns VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    encrypted = encryption.seal(tx.sealing_key, event_id, to_json(value))
    tx.execute(sql, event_id, time.time(), encrypted)


def with_original_return(db: Reader, event: Event) -> Data:
    """A return event's data with the original return. It stays masked if that cannot be read."""
    if not (event.data.get(REDACTED_FIELD) and isinstance(db, Store | Transaction)):
        return event.data
    body = scalar(db, "SELECT body FROM sealed_returns WHERE event = ?", event.id)
    if not (original := body and encryption.unseal(db.sealing_key, event.id, body)):
        return event.data
    return event.data | {"return": msgspec.json.decode(original), REDACTED_FIELD: False}


def prune(store: Store, oldest: float) -> None:
    """Delete a return once its event is gone. A playbook may read it after its job is pruned."""
    select_orphans = (
        "SELECT event FROM sealed_returns WHERE created < ? AND NOT EXISTS "
        "(SELECT 1 FROM events WHERE events.id = sealed_returns.event) LIMIT 2000"
    )
    while ids := store.query(select_orphans, oldest):
        with store.transaction() as tx:
            tx.execute_many("DELETE FROM sealed_returns WHERE event = ?", ids)
