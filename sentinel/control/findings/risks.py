"""Decisions about findings: accept a risk for a time, reopen it, or forget the finding."""

import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from sentinel.control.eventlog import log
from sentinel.control.findings.finding_store import FindingFilter, State
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid, NoAnswer
from sentinel.model.units import format_time
from sentinel.model.values import Data

#: Raises if the user may not decide for these minions.
Authorize = Callable[[Collection[str]], None]

_MAX_NAMED = 1000
#: When its acceptance ends, a finding is logged as due again.
_END_ACCEPTANCE = (
    "UPDATE findings SET accepted_until = NULL, accepted_by = NULL, reason = NULL, "
    "revision = revision + 1, "
    "notice = CASE WHEN notice IS NULL THEN NULL ELSE found END"
)


def _authorize_and_log(
    tx: Transaction, what: str, where: str, params: list[Any], authorize: Authorize, **details: Any
) -> Data:
    rows = tx.query(f"SELECT id, minion FROM findings WHERE {where} ORDER BY id", *params)
    authorize(minions := sorted({minion for _, minion in rows if minion}))
    ids = [key for key, _ in rows[:_MAX_NAMED]]
    data = {"findings": len(rows), "ids": ids, "minions": minions[:_MAX_NAMED], **details}
    if rows:
        log.emit(tx, f"sentinel/vuln/{what}", data)
    return data


class Decision(NamedTuple):
    """One person's decision about the findings that match a filter."""

    wanted: FindingFilter
    user: str
    reason: str
    authorize: Authorize

    def accept(self, tx: Transaction, span: float) -> Data:
        until = time.time() + span
        where, params, data = self._log(tx, "accepted", "unfixed", until=format_time(until))
        changes = "accepted_until = ?, accepted_by = ?, reason = ?, revision = revision + 1"
        sql = f"UPDATE findings SET {changes} WHERE {where}"
        tx.execute(sql, until, self.user, self.reason, *params)
        return data

    def reopen(self, tx: Transaction) -> Data:
        where, params, data = self._log(tx, "reopened", "accepted")
        tx.execute(f"{_END_ACCEPTANCE} WHERE {where}", *params)
        return data

    def forget(self, tx: Transaction) -> Data:
        where, params, data = self._log(tx, "forgotten", "all")
        tx.execute(f"DELETE FROM findings WHERE {where}", *params)
        return data

    def _log(
        self, tx: Transaction, what: str, state: State, **details: Any
    ) -> tuple[str, list[Any], Data]:
        fields = FindingFilter.__struct_fields__
        chosen = {key: value for key in fields if (value := getattr(self.wanted, key))}
        if chosen.keys() <= {"severity"}:
            raise Invalid("say which findings: by id, CVE, host or source")
        where, params = self.wanted.where(state)
        details = {"chosen": chosen, "user": self.user, "reason": self.reason, **details}
        data = _authorize_and_log(tx, what, where, params, self.authorize, **details)
        if not data["findings"]:
            kind = "" if state == "all" else f"{state} "
            hint = "`sentinel vuln list --state all` shows them"
            raise NoAnswer(f"no {kind}finding fits", hint=hint)
        return where, params, data


def expire(store: Store) -> None:
    where, now = "accepted_until <= ?", time.time()
    if store.query(f"SELECT 1 FROM findings WHERE {where} LIMIT 1", now):
        with store.transaction() as tx:
            _authorize_and_log(tx, "expired", where, [now], lambda _: None)
            tx.execute(f"{_END_ACCEPTANCE} WHERE {where}", now)
