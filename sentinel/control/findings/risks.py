"""Decisions about findings: accept a risk for a time, reopen it, or forget the finding."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sentinel.control.eventlog import log
from sentinel.control.findings.finding_store import FindingFilter, State
from sentinel.core.batching import batches
from sentinel.core.store.connection import Row, query_among
from sentinel.core.store.database import Store
from sentinel.model.errors import Invalid, NoAnswer, require_unchanged
from sentinel.model.units import format_time
from sentinel.model.values import Data

#: Raises if the user may not decide for these minions.
Authorize = Callable[[Collection[str]], None]

_MAX_NAMED = 1000
_CHANGED_AT_ONCE = 250
#: When its acceptance ends, a finding is logged as due again.
_END_ACCEPTANCE = (
    "UPDATE findings SET accepted_until = NULL, accepted_by = NULL, reason = NULL, "
    "revision = revision + 1, "
    "notice = CASE WHEN notice IS NULL THEN NULL ELSE found END"
)


def _minions_in(rows: Sequence[Row]) -> list[str]:
    return sorted({minion for _, minion in rows if minion})


class Change:
    """A change to the findings that meet a condition. Each batch commits with its own event."""

    def __init__(
        self, store: Store, what: str, where: str, params: list[Any], details: Data
    ) -> None:
        self._store, self._what, self._details = store, what, details
        self._where, self._params = where, params
        self.found = store.query(
            f"SELECT id, minion FROM findings WHERE {where} ORDER BY id", *params
        )
        self._changed: list[Row] = []

    def apply(
        self, statement: str, *values: object, if_revision: int | None = None
    ) -> Iterator[int]:
        """Yield the size of each batch, once it has committed."""
        # With `IS TRUE`, the planner cannot prefer an index on the condition to the primary key.
        check = f"SELECT id, minion, revision FROM findings WHERE ({self._where}) IS TRUE AND id IN"
        for batch in batches(self.found, _CHANGED_AT_ONCE):
            with self._store.transaction() as tx:
                current = query_among(tx, check, [id for id, _ in batch], *self._params)
                for *_, revision in current:
                    require_unchanged("the finding", if_revision, revision)
                # One that has moved to another minion since then has not been authorised.
                if rows := sorted({row[:2] for row in current}.intersection(batch)):
                    tx.execute_many(f"{statement} WHERE id = ?", [(*values, id) for id, _ in rows])
                    log.emit(tx, f"sentinel/vuln/{self._what}", self._describe(rows))
            self._changed += rows
            yield len(batch)

    def _describe(self, rows: Sequence[Row]) -> Data:
        ids, minions = [id for id, _ in rows[:_MAX_NAMED]], _minions_in(rows)[:_MAX_NAMED]
        return {"findings": len(rows), "ids": ids, "minions": minions, **self._details}

    def summary(self) -> Data:
        return self._describe(self._changed)


class Decision(NamedTuple):
    """One person's decision about the findings that match a filter.

    Each method returns the change, and the batches to iterate over to make it.
    """

    store: Store
    wanted: FindingFilter
    user: str
    reason: str
    authorize: Authorize
    if_revision: int | None

    def accept(self, span: float) -> tuple[Change, Iterator[int]]:
        until = time.time() + span
        change = self._choose("accepted", "unfixed", until=format_time(until))
        sql = (
            "UPDATE findings SET accepted_until = ?, accepted_by = ?, reason = ?, "
            "revision = revision + 1"
        )
        return change, change.apply(
            sql, until, self.user, self.reason, if_revision=self.if_revision
        )

    def reopen(self) -> tuple[Change, Iterator[int]]:
        change = self._choose("reopened", "accepted")
        return change, change.apply(_END_ACCEPTANCE, if_revision=self.if_revision)

    def forget(self) -> tuple[Change, Iterator[int]]:
        change = self._choose("forgotten", "all")
        return change, change.apply("DELETE FROM findings", if_revision=self.if_revision)

    def _choose(self, what: str, state: State, **details: Any) -> Change:
        fields = FindingFilter.__struct_fields__
        chosen = {key: value for key in fields if (value := getattr(self.wanted, key))}
        if chosen.keys() <= {"severity"}:
            raise Invalid("say which findings: by id, CVE, host or source")
        details = {"chosen": chosen, "user": self.user, "reason": self.reason, **details}
        change = Change(self.store, what, *self.wanted.where(state), details)
        self.authorize(_minions_in(change.found))
        if not change.found:
            kind = "" if state == "all" else f"{state} "
            hint = "`sentinel vuln list --state all` shows them"
            raise NoAnswer(f"no {kind}finding fits", hint=hint)
        return change


def expire(store: Store) -> None:
    where, now = "accepted_until <= ?", time.time()
    if store.query(f"SELECT 1 FROM findings WHERE {where} LIMIT 1", now):
        sum(Change(store, "expired", where, [now], {}).apply(_END_ACCEPTANCE))
