"""Counts what rules do against their own budgets and the fleet's. Budgets use the wall clock."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from sentinel.core.config.settings import MasterSettings
from sentinel.core.store.connection import scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.core.targeting import glob_matcher
from sentinel.model.limits import Budget
from sentinel.model.names import MASTER
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import safety_of

_IN_FORCE = (
    "(EXISTS (SELECT 1 FROM outbox WHERE outbox.jid = spending.jid AND "
    "outbox.minion = spending.minion AND state IN ('queued', 'delivered')) OR "
    "EXISTS (SELECT 1 FROM leases WHERE leases.jid = spending.jid AND "
    "leases.minion = spending.minion AND ended = 0 AND leases.expires > ?))"
)


class Account(NamedTuple):
    """One budget that applies to a job, and the key under which its spending is stored."""

    key: str
    #: What messages call it.
    name: str
    budget: Budget


def accounts(
    settings: MasterSettings, rule: str, rule_budget: Budget | None, function: str
) -> Iterator[Account]:
    """Yield the budgets that apply. Each rule has its own, so none can use up another's."""
    declared = safety_of(function)
    if rule_budget:
        yield Account(f"rule {rule}", "the rule's budget", rule_budget)
    else:
        for pattern, budget in _budgets_for(function, declared.rule_budget, settings.rule_budgets):
            yield Account(f"rule {rule} {pattern}", f"the rule's budget for {pattern}", budget)
    for pattern, budget in _budgets_for(function, declared.fleet_budget, settings.fleet_budgets):
        yield Account(f"fleet {pattern}", f"the fleet's budget for {pattern}", budget)


def _budgets_for(
    function: str, declared: Budget | None, configured: dict[str, Budget]
) -> list[tuple[str, Budget]]:
    """A setting for the function's full name replaces its declared budget. A glob adds to it."""
    budgets = ({function: declared} if declared else {}) | configured
    return [(glob, budget) for glob, budget in budgets.items() if glob_matcher(glob)(function)]


class Balance:
    """What is left of one budget, while one job's minions are counted against it."""

    def __init__(
        self, tx: Transaction, account: Account, function: Function, fleet_size: int
    ) -> None:
        self._account, now = account, time.time()
        budget, key = account.budget, account.key
        self._max_minions = None if function.effect == "reads" else budget.max_minions(fleet_size)
        self._actions, self._minions = 0, set[str]()
        if budget.actions is not None:
            sql = "SELECT COUNT(*) FROM spending WHERE budget = ? AND until > ?"
            self._actions = scalar(tx, sql, key, now)
        if self._max_minions is not None:
            tx.flush()
            sql = (
                "SELECT DISTINCT minion FROM spending WHERE budget = ? AND minion != ? AND "
                f"((effect = 'changes' AND until > ?) OR (effect = 'contains' AND {_IN_FORCE}))"
            )
            self._minions = {minion for (minion,) in tx.query(sql, key, MASTER, now, now)}

    def objection(self, minion: str) -> str | None:
        name, budget = self._account.name, self._account.budget
        if budget.actions is not None and self._actions >= budget.actions:
            return f"{name} of {budget.describe_rate()} is spent"
        is_new = minion != MASTER and minion not in self._minions
        if self._max_minions is not None and is_new and len(self._minions) >= self._max_minions:
            return f"{name} of {self._max_minions} minion(s) is spent"
        return None

    def draw(self, minion: str) -> None:
        self._actions += 1
        if minion != MASTER:
            self._minions.add(minion)


def spend(
    tx: Transaction, charged: list[Account], function: Function, jid: str, minions: list[str]
) -> None:
    now = time.time()
    rows = [
        (account.key, jid, minion, now + account.budget.per, function.effect)
        for account in charged
        for minion in minions
    ]
    if rows:
        tx.execute_many("INSERT INTO spending VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)


def prune(store: Store) -> None:
    now = time.time()
    store.delete_where("spending", f"until < ? AND NOT {_IN_FORCE}", now, now)
