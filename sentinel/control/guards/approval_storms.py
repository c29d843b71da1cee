"""Storms of approvals: many that wait for one rule, for one kind of reason, are one decision.

A storm's id names the newest approval that it had when it was listed. So a vote on that id covers
what the person was shown, and nothing that came or changed later.
"""

import re
import time
from typing import NamedTuple

import msgspec

from sentinel.control.guards import approvals
from sentinel.control.guards.approvals import Approval, ApprovalKind, Vote
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.values import to_json

#: More approvals than this are a storm.
MAX_SINGLE = 10
_ID = re.compile(r"storm-([0-9a-f]{12})-([0-9]{1,15})")
_WAITING = "state = 'pending' AND expires + 0 > ?"
_MEMBERS = f"{_WAITING} AND rule = ? AND kind = ? AND seq > ? AND seq <= ?"


class Storm(NamedTuple):
    """The pending approvals of one rule and kind, up to the place `last_seq`."""

    id: str
    rule: str
    kind: ApprovalKind
    last_seq: int

    def _members(self, after: int) -> tuple[object, ...]:
        return time.time(), self.rule, self.kind, after, self.last_seq

    def oldest(self, db: Reader, after: int, limit: int) -> list[Approval]:
        where = f"{_MEMBERS} ORDER BY rule, kind, seq LIMIT ?"
        return approvals.select(db, where, *self._members(after), limit)

    def newest(self, db: Reader, limit: int) -> list[Approval]:
        where = f"{_MEMBERS} ORDER BY rule DESC, kind DESC, seq DESC LIMIT ?"
        return approvals.select(db, where, *self._members(0), limit)

    def size(self, db: Reader) -> tuple[int, int]:
        """How many approvals wait, and how many actions they hold."""
        sql = f"SELECT COUNT(*), SUM(actions) FROM approvals WHERE {_MEMBERS}"
        ((count, actions),) = db.query(sql, *self._members(0))
        return count, int(actions or 0)


def is_id(id: str) -> bool:
    return id.startswith("storm-")


def get(db: Reader, id: str) -> Storm:
    parts = _ID.fullmatch(id)
    newest = approvals.find(db, parts[1]) if parts else None
    if not (parts and newest and newest.cause.rule and int(parts[2]) <= newest.seq):
        raise NoAnswer(f"there is no storm {brief(id)}", hint="`sentinel approval list` shows them")
    return Storm(id, newest.cause.rule, newest.kind, int(parts[2]))


def current(db: Reader) -> list[Storm]:
    sql = (
        f"SELECT rule, kind, MAX(seq) FROM approvals WHERE {_WAITING} AND rule IS NOT NULL "
        f"GROUP BY rule, kind HAVING COUNT(*) > {MAX_SINGLE} ORDER BY rule, kind"
    )
    unnamed = (Storm("", *row) for row in db.query(sql, time.time()))
    return [
        storm._replace(id=f"storm-{newest.id}-{newest.seq}", last_seq=newest.seq)
        for storm in unnamed
        for newest in storm.newest(db, 1)
    ]


def outside(
    db: Reader, storms: list[Storm], after: int, limit: int, rule: str | None = None
) -> list[Approval]:
    """The next pending approvals, of any rule or of one, that are in none of these storms."""
    groups = ["", *(f"{storm.rule} {storm.kind}" for storm in storms)]
    others = f"COALESCE(rule, '') || ' ' || kind NOT IN ({','.join('?' * len(groups))})"
    where = f"{_WAITING} AND seq > ? AND {others} AND ? IN ('', rule) ORDER BY seq LIMIT ?"
    return approvals.select(db, where, time.time(), after, *groups, rule or "", limit)


class StormVote(msgspec.Struct):
    """One person's vote on a storm, and how far it has been applied to the storm's approvals."""

    id: str
    storm: Storm
    vote: Vote
    #: How many approvals the storm had.
    approvals: int
    #: The place of the last approval that has been dealt with.
    position: int = 0
    voted: int = 0
    #: Of those voted on, how many need a further person.
    still_pending: int = 0
    done: bool = False


_decode = msgspec.json.Decoder(StormVote).decode


def save_vote(tx: Transaction, vote: StormVote) -> None:
    columns = {"created": vote.vote.time, "done": int(vote.done), "body": to_json(vote)}
    tx.upsert("storm_votes", {"id": vote.id}, **columns)


def get_vote(db: Reader, id: str) -> StormVote:
    if not (rows := db.query("SELECT body FROM storm_votes WHERE id = ?", id)):
        raise NoAnswer("the record of the vote is gone", hint="see `sentinel approval list`")
    return _decode(rows[0][0])


def unfinished_votes(db: Reader) -> list[str]:
    return [id for (id,) in db.query("SELECT id FROM storm_votes WHERE done = 0 ORDER BY created")]


def stop_grants(tx: Transaction, rule: str) -> None:
    """End the grants that are being applied, for one rule or all. What is left stays pending."""
    for vote in [get_vote(tx, id) for id in unfinished_votes(tx)]:
        if vote.vote.grants and rule in ("", vote.storm.rule):
            vote.done = True
            save_vote(tx, vote)


def prune(store: Store, oldest: float) -> None:
    delete_in_batches(store, "storm_votes", "id", "done = 1 AND created < ?", oldest)
