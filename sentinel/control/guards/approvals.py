"""Stored approvals: requests that wait for a person, and who decided each and why."""

import time
from typing import Literal

import msgspec

from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import NoAnswer, Refused, brief
from sentinel.model.events import Cause
from sentinel.model.names import derive_id
from sentinel.model.units import format_time
from sentinel.model.values import Data, to_json

ApprovalKind = Literal[
    "mode", "budget", "max_age", "pause", "step", "unconfirmed", "familiar", "private"
]
State = Literal["pending", "granted", "denied", "expired", "withdrawn"]


class Vote(msgspec.Struct):
    user: str
    grants: bool
    reason: str
    time: float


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
            "votes": [
                msgspec.structs.asdict(v) | {"time": format_time(v.time)} for v in self.votes
            ],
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


def _select(db: Reader, where: str, *params: object) -> list[Approval]:
    rows = db.query(f"SELECT body FROM approvals WHERE {where}", *params)
    return [_decode(body) for (body,) in rows]


def find(db: Reader, id: str) -> Approval | None:
    return next(iter(_select(db, "id = ?", id)), None)


def get(db: Reader, id: str) -> Approval:
    if not (found := find(db, id)):
        hint = "`sentinel approval list` shows them"
        raise NoAnswer(f"there is no approval {brief(id)}", hint=hint)
    return found


def pending(db: Reader, rule: str | None = None) -> list[Approval]:
    found = _select(db, "state = 'pending' AND expires > ? ORDER BY expires", time.time())
    return [each for each in found if rule in (None, each.cause.rule)]


def decided(db: Reader, limit: int) -> list[Approval]:
    return _select(db, "state != 'pending' ORDER BY expires DESC LIMIT ?", limit)


def overdue(db: Reader) -> list[Approval]:
    return _select(db, "state = 'pending' AND expires <= ? LIMIT 200", time.time())


def count_pending(db: Reader, rule: str, kind: ApprovalKind) -> int:
    sql = "SELECT COUNT(*) FROM approvals WHERE state = 'pending' AND rule = ? AND kind = ?"
    return int(scalar(db, sql, rule, kind))


def has_pending(db: Reader, rule: str, kind: ApprovalKind) -> bool:
    sql = "SELECT 1 FROM approvals WHERE state = 'pending' AND rule = ? AND kind = ? LIMIT 1"
    return bool(db.query(sql, rule, kind))


def save(tx: Transaction, approval: Approval) -> None:
    indexed = {"state": approval.state, "rule": approval.cause.rule, "kind": approval.kind}
    body = to_json(approval)
    tx.upsert("approvals", {"id": approval.id}, **indexed, expires=approval.expires, body=body)


def announce(tx: Transaction, approval: Approval, what: str) -> None:
    tag = f"sentinel/approval/{approval.id}/{what}"
    data = {**approval.view(), "approval": approval.id}
    del data["id"]
    log.emit(tx, tag, data, approval.cause, id=derive_id(tag, str(len(approval.votes))))


def prune(store: Store, oldest: float) -> None:
    store.delete_where("approvals", "state != 'pending' AND expires < ?", oldest)
