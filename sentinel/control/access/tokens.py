"""Bearer tokens. Only a hash is stored, and each one expires."""

import hashlib
import hmac
import re
import secrets
import time
from typing import Literal

import msgspec

from sentinel.control.access import revocations
from sentinel.control.audit import entries
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.names import Principal
from sentinel.model.units import format_time
from sentinel.model.values import Data, to_json

#: A `link` works once, and is exchanged for a browser's `session`.
Kind = Literal["api", "link", "session"]

PATTERN = r"snt_([0-9a-f]{12})_[\w-]{43}"


class Token(msgspec.Struct, kw_only=True):
    id: str
    kind: Kind
    name: str
    roles: tuple[str, ...]
    creator: str
    created: float
    expires: float

    @property
    def principal(self) -> Principal:
        # The prefix keeps a token's name from passing for a person's.
        return Principal(f"token:{self.name}" if self.kind == "api" else self.name, self.roles)

    def view(self) -> Data:
        times = {"created": format_time(self.created), "expires": format_time(self.expires)}
        return {**msgspec.structs.asdict(self), "roles": list(self.roles), **times}


def _hash(secret: str) -> str:
    """A token has 256 random bits, so no slow hash is needed."""
    return hashlib.sha256(secret.encode()).hexdigest()


def create(
    tx: Transaction, name: str, roles: tuple[str, ...], ttl: float, *, by: str, kind: Kind = "api"
) -> tuple[Token, str]:
    id, now = secrets.token_hex(6), time.time()
    token = Token(
        id=id, kind=kind, name=name, roles=roles, creator=by, created=now, expires=now + ttl
    )
    secret = f"snt_{id}_{secrets.token_urlsafe(32)}"
    row = (id, _hash(secret), token.expires, to_json(token))
    tx.execute("INSERT INTO tokens VALUES (?, ?, ?, ?)", *row)
    entries.record(tx, "token.created", token.view(), user=by)
    return token, secret


def verify(db: Reader, secret: str) -> Token | None:
    if found := re.fullmatch(PATTERN, secret, re.ASCII):
        sql = "SELECT hash, body FROM tokens WHERE id = ? AND expires > ?"
        for stored, body in db.query(sql, found[1], time.time()):
            if hmac.compare_digest(stored, _hash(secret)):
                return msgspec.json.decode(body, type=Token)
    return None


def live(db: Reader) -> list[Token]:
    rows = db.query("SELECT body FROM tokens WHERE expires > ? ORDER BY expires", time.time())
    return [msgspec.json.decode(body, type=Token) for (body,) in rows]


def revoke(tx: Transaction, id_or_name: str, *, by: str) -> list[Token]:
    """Revoke the token with this id, or all tokens with this name."""
    if not (found := [each for each in live(tx) if id_or_name in (each.id, each.name)]):
        hint = "`sentinel token list` shows them"
        raise NoAnswer(f"no token has the id or name {brief(id_or_name)}", hint=hint)
    for token in found:
        tx.execute("DELETE FROM tokens WHERE id = ?", token.id)
        revocations.record(tx, "token", token.id)
        entries.record(tx, "token.revoked", token.view(), user=by)
    return found


def prune(store: Store) -> None:
    delete_in_batches(store, "tokens", "id", "expires < ?", time.time())
