"""Finds rules that match an event and then fail, in a condition or a template."""

import time

import msgspec

from sentinel.control.eventlog import log
from sentinel.core import problems
from sentinel.master.services import Services
from sentinel.model.errors import Place
from sentinel.model.names import MASTER
from sentinel.model.problems import TRANSIENT_GRACE, Problem, problem

SOURCE = "failing rules"
#: The problem ends when the rule is edited, or has not failed for this long.
_QUIET_SECONDS = 86400
#: The most of the log that one step reads.
_SCAN_BYTES = 8 << 20


class _Refusal(msgspec.Struct):
    rule: str
    version: str
    #: Set if a guard refused one action, which is the guard's job and no fault of the rule.
    action: str | None
    reason: str
    hint: str | None
    file: str
    line: int | None


def _key(rule: str, version: str) -> str:
    return f"{rule} {version}"


class FailingRules:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.store
        self._scanned = log.head(self._store)
        #: By key, each problem and when its rule last failed.
        self._failed = {
            each.problem.key: (each.problem, time.monotonic())
            for each in problems.open_problems(self._store)
            if (each.origin, each.source) == (MASTER, SOURCE)
        }

    def problems(self) -> list[Problem]:
        for refusal in self._new_refusals():
            key, at = _key(refusal.rule, refusal.version), Place(refusal.file, refusal.line or 0)
            reason = f"rule {refusal.rule} fails on an event: {refusal.reason}"
            failure = problem(key, reason, hint=refusal.hint, at=at, grace=TRANSIENT_GRACE)
            # Keep the first reason: later ones only quote other events.
            self._failed[key] = (self._failed.get(key, (failure,))[0], time.monotonic())
        if self._failed:
            in_force = {_key(rule.name, rule.version) for rule in self._services.rules().rules}
            self._failed = {
                key: (failure, last)
                for key, (failure, last) in self._failed.items()
                if key in in_force and time.monotonic() - last < _QUIET_SECONDS
            }
        return [failure for failure, _ in self._failed.values()]

    def _new_refusals(self) -> list[_Refusal]:
        start, end = self._scanned, min(log.head(self._store), self._scanned + _SCAN_BYTES)
        rows = self._store.query(
            "SELECT data FROM events WHERE position > ? AND position <= ? "
            "AND origin = ? AND cause IS NOT NULL AND tag LIKE ?",
            start,
            end,
            MASTER,
            "sentinel/rule/%/refused",
        )
        self._scanned, refusals = end, []
        for (data,) in rows:
            try:
                refusals.append(msgspec.json.decode(data, type=_Refusal))
            except msgspec.ValidationError:
                continue  # A rule's own event with such a tag.
        return [each for each in refusals if each.action is None]
