"""Invitations: permission for minions to enrol unattended, by a token or a fingerprint."""

import os
import time
from typing import Literal, NamedTuple

from sentinel.bus.keys import Token, fingerprint
from sentinel.control.access import revocations
from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Invalid, NoAnswer, brief
from sentinel.model.events import NO_CAUSE, Cause
from sentinel.model.units import format_time
from sentinel.model.values import Data

TOPIC = "invitations"
MAX_TTL = 30 * 86400
MAX_USES = 100_000

#: `join` is the token in a join command.
Kind = Literal["token", "join", "fingerprint"]


class Invitation(NamedTuple):
    digest: str
    kind: Kind
    #: The minion id, or a glob of the ids, that the invitation may be used for.
    minion: str
    expires: float
    inviter: str
    #: How many more minions may enrol with it.
    uses: int = 1

    @property
    def name(self) -> str:
        return self.digest.replace(":", "")[:12]

    def view(self) -> Data:
        shown = {"invitation": self.name, "kind": self.kind, "id": self.minion, "uses": self.uses}
        return {**shown, "expires": format_time(self.expires), "user": self.inviter}


def current(db: Reader, where: str = "", *params: object) -> list[Invitation]:
    sql = "SELECT digest, kind, minion, expires, inviter, uses FROM invitations WHERE expires > ?"
    rows = db.query(f"{sql} {where} ORDER BY expires", time.time(), *params)
    return [Invitation(*row) for row in rows]


def find(db: Reader, minion: str, public: bytes, token: bytes | None) -> Invitation | None:
    """Find an invitation. `token` is the public key of a token that the minion proved it holds."""
    found = current(db, "AND kind = 'fingerprint' AND digest = ?", fingerprint(public))
    if token:
        found += current(db, "AND kind != 'fingerprint' AND digest = ?", fingerprint(token))
    return next((each for each in found if glob_matcher(each.minion)(minion)), None)


def can_join(db: Reader) -> bool:
    return bool(current(db, "AND kind = 'join'"))


def spend(tx: Transaction, invitation: Invitation) -> None:
    if invitation.uses > 1:
        tx.execute("UPDATE invitations SET uses = uses - 1 WHERE digest = ?", invitation.digest)
    else:
        _end(tx, invitation)


def _end(tx: Transaction, invitation: Invitation) -> None:
    tx.execute("DELETE FROM invitations WHERE digest = ?", invitation.digest)
    revocations.record(tx, "invitation", invitation.digest)


def new_token(
    store: Store,
    minion: str,
    ttl: float,
    by: str,
    cause: Cause = NO_CAUSE,
    *,
    master_finger: str,
    join: int | None = None,
) -> Data:
    """Invite by a new token, which names its master. The token itself is never stored.

    With `join`, it is for a join command that this many hosts may use.
    """
    if join is not None and not 0 < join <= MAX_USES:
        raise Invalid(f"a join command is for 1 to {MAX_USES:,} hosts")
    secret = f"enrol_{os.urandom(24).hex()}_{master_finger.replace(':', '')}"
    kind: Kind = "join" if join else "token"
    digest = fingerprint(Token(secret).public)
    invitation = _invite(store, kind, digest, minion, ttl, by, cause, join or 1)
    return {**invitation.view(), "token": secret}


def expect(
    store: Store, minion: str, finger: str, ttl: float, by: str, cause: Cause = NO_CAUSE
) -> Data:
    return _invite(store, "fingerprint", finger, minion, ttl, by, cause).view()


def _invite(
    store: Store,
    kind: Kind,
    digest: str,
    minion: str,
    ttl: float,
    by: str,
    cause: Cause,
    uses: int = 1,
) -> Invitation:
    if not 0 < ttl <= MAX_TTL:
        raise Invalid("an invitation may last for 30d at most")
    invitation = Invitation(digest, kind, minion, (now := time.time()) + ttl, by, uses)
    with store.transaction() as tx:
        tx.execute("DELETE FROM invitations WHERE expires <= ? OR digest = ?", now, digest)
        tx.execute("INSERT INTO invitations VALUES (?, ?, ?, ?, ?, ?)", *invitation)
        tx.notify(TOPIC)
        log.emit(tx, "sentinel/master/invitation/made", invitation.view(), cause)
    return invitation


def withdraw(store: Store, name: str, by: str, cause: Cause = NO_CAUSE) -> Data:
    with store.transaction() as tx:
        if not (invitation := next((each for each in current(tx) if each.name == name), None)):
            hint = "`sentinel key invitations` lists them"
            raise NoAnswer(f"there is no open invitation {brief(name)}", hint=hint)
        _end(tx, invitation)
        data = {**invitation.view(), "user": by}
        log.emit(tx, "sentinel/master/invitation/withdrawn", data, cause)
    return data
