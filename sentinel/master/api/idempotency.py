"""Idempotency keys: a repeated request gets the first answer again, and does nothing."""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from sentinel.core.store import encryption
from sentinel.core.store.database import Store
from sentinel.master.api.errors import HttpError
from sentinel.model.errors import Invalid, NoAnswer, Refused
from sentinel.model.names import derive_id
from sentinel.model.values import to_json

KEPT_SECONDS = 86400
_MAX_ANSWER_BYTES = 1 << 20


def once(
    store: Store, user: str, key: str, request: str, act: Callable[[], Any], *, keep: bool
) -> Any:
    """Call `act` once per key. Without `keep`, no answer is stored, and a repeat is refused."""
    key, request = derive_id(user, key), derive_id(request)
    with store.transaction() as tx:
        tx.execute("DELETE FROM answers WHERE created < ?", time.time() - KEPT_SECONDS)
        if not (earlier := tx.query("SELECT request, answer FROM answers WHERE key = ?", key)):
            tx.upsert("answers", {"key": key}, request=request, created=time.time())
    for first_request, stored in earlier:
        # An answer may hold a job's return. Version 0.1.0 stored answers as plain JSON.
        is_sealed = stored is not None and encryption.is_sealed(stored)
        answer = encryption.unseal(store.sealing_key, key, stored) if is_sealed else stored
        if first_request != request:
            raise HttpError(422, "this Idempotency-Key was used for another request")
        if answer is None:
            raise HttpError(
                409,
                "a request with this Idempotency-Key was begun, and its answer is not at hand",
                "the audit trail shows what it did",
            )
        return msgspec.json.decode(answer)
    try:
        value = act()
    except (Invalid, NoAnswer, Refused):
        with store.transaction() as tx:
            tx.execute("DELETE FROM answers WHERE key = ?", key)
        raise
    if keep and len(text := to_json(value)) <= _MAX_ANSWER_BYTES:
        sealed = encryption.seal(store.sealing_key, key, text)
        with store.transaction() as tx:
            tx.execute("UPDATE answers SET answer = ? WHERE key = ?", sealed, key)
    return value
