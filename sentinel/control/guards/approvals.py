"""Stored approvals: requests that wait for a person, and who decided each and why."""

import time
from collections.abc import Sequence
from typing import Literal

import msgspec

from sentinel.control.eventlog import log
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.model.errors import NoAnswer, Refused, brief
from sentinel.model.events import Cause
from sentinel.model.names import derive_id
from sentinel.model.units import format_time
from sentinel.model.values import Data, to_json

ApprovalKind = Literal[
    "mode", "budget", "max_age", "pause", "step", "unconfirmed", "familiar", "private"
]
State = Literal["pending", "granted", "denied", "expired", "withdrawn"]

_LAST_SEQ = "approvals"


class Vote(msgspec.Struct):
    user: str
    grants: bool
    reason: str
    time: float

    def view(self) -> Data:
        return msgspec.structs.asdict(self) | {"time": format_time(self.time)}


class Approval(msgspec.Struct, kw_only=True):
    """A request for `people` persons to allow some held jobs, or a playbook's step."""

    id: str
    kind: ApprovalKind
    why: str
    cause: Cause
    requester: str
    people: int
    requested: float
    expires: float
    state: State = "pending"
    #: The jobs that it holds, with their minions.
    jobs: dict[str, list[str]] = {}
    #: The playbook run that waits for it, if it is a step.
    run: str | None = None
    votes: list[Vote] = []
    #: Its place among all approvals. With 0, it gets a new one, after all others, when it is saved.
    seq: int = 0

    def count_actions(self) -> int:
        return sum(map(len, self.jobs.values()))

    def view(self) -> Data:
        return {
            "id": self.id,
            "state": self.state,
            "kind": self.kind,
            "why": self.why,
            "rule": self.cause.rule,
            "cause": self.cause.event,
            "run": self.run,
            "requester": self.requester,
            "people": self.people,
            "requested": format_time(self.requested),
            "expires": format_time(self.expires),
            "jobs": list(self.jobs),
            "votes": [vote.view() for vote in self.votes],
        }

    def add_vote(self, user: str, *, grants: bool, reason: str) -> None:
        if self.state != "pending" or self.expires <= time.time():
            raise NoAnswer(f"approval {self.id} is {self.state.replace('pending', 'expired')}")
        if grants and user == self.requester:
            raise Refused(f"{user} asked for {self.id}, so someone else must grant it")
        if grants and any(vote.user == user for vote in self.votes):
            raise Refused(f"{user} has granted {self.id} already; it needs {self.people} people")
        self.votes.append(Vote(user, grants, reason, time.time()))
        if not grants or len(self.votes) >= self.people:
            self.state = "granted" if grants else "denied"


_decode = msgspec.json.Decoder(Approval).decode


def id_for(*parts: str | None) -> str:
    return derive_id(*map(str, parts))[:12]


def select(db: Reader, where: str, *params: object) -> list[Approval]:
    rows = db.query(f"SELECT body FROM approvals WHERE {where}", *params)
    return [_decode(body) for (body,) in rows]


def find(db: Reader, id: str) -> Approval | None:
    return next(iter(select(db, "id = ?", id)), None)


def get(db: Reader, id: str) -> Approval:
    if not (found := find(db, id)):
        hint = "`sentinel approval list` shows them"
        raise NoAnswer(f"there is no approval {brief(id)}", hint=hint)
    return found


def by_id(db: Reader, ids: Sequence[str]) -> list[Approval]:
    """Those of the approvals that exist, in the order of `ids`."""
    bodies = dict[str, str](query_among(db, "SELECT id, body FROM approvals WHERE id IN", ids))
    return [_decode(bodies[id]) for id in ids if id in bodies]


def count_waiting(db: Reader, rule: str | None = None, kind: ApprovalKind | None = None) -> int:
    """How many approvals can still be granted: all, or those of one rule or kind."""
    sql = "SELECT rule, kind, COUNT(*) FROM approvals WHERE state = 'pending' AND expires > ?"
    rows = db.query(f"{sql} GROUP BY rule, kind", time.time())
    return sum(row[2] for row in rows if rule in (None, row[0]) and kind in (None, row[1]))


def decided(db: Reader, limit: int) -> list[Approval]:
    return select(db, "state != 'pending' ORDER BY expires DESC LIMIT ?", limit)


def overdue(db: Reader) -> list[Approval]:
    return select(db, "state = 'pending' AND expires <= ? LIMIT 200", time.time())


def count_pending(db: Reader, rule: str, kind: ApprovalKind) -> int:
    sql = "SELECT COUNT(*) FROM approvals WHERE state = 'pending' AND rule = ? AND kind = ?"
    return int(scalar(db, sql, rule, kind))


def save(tx: Transaction, approval: Approval) -> None:
    _write(tx, [approval])


def save_later(tx: Transaction, approval: Approval) -> None:
    """Like `save`, but batched with the other approvals of this transaction."""
    tx.defer(_write, approval)


def _write(tx: Transaction, saved: list[Approval]) -> None:
    latest = list({each.id: each for each in saved}.values())
    if unplaced := [each for each in latest if not each.seq]:
        for seq, each in enumerate(unplaced, counter(tx, _LAST_SEQ) + 1):
            each.seq = seq
        set_counter(tx, _LAST_SEQ, unplaced[-1].seq)
    rows = [
        (a.id, a.cause.rule, a.kind, a.state, a.expires, a.seq, a.count_actions(), to_json(a))
        for a in latest
    ]
    changing = ("state", "expires", "seq", "actions", "body")
    updates = ", ".join(f"{name} = excluded.{name}" for name in changing)
    columns = f"id, rule, kind, {', '.join(changing)}"
    tx.insert_many("approvals", columns, rows, f"ON CONFLICT (id) DO UPDATE SET {updates}")


def announce(tx: Transaction, approval: Approval, what: str) -> None:
    tag = f"sentinel/approval/{approval.id}/{what}"
    data = {**approval.view(), "approval": approval.id}
    del data["id"]
    log.emit(tx, tag, data, approval.cause, id=derive_id(tag, str(len(approval.votes))))


def prune(store: Store, oldest: float) -> None:
    delete_in_batches(store, "approvals", "id", "state != 'pending' AND expires < ?", oldest)
