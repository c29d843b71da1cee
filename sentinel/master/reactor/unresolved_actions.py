"""Rules' actions whose target, or whose role's scope, is slow to resolve.

The reactor stores such an action with its cursor, and goes on. A thread for its rule resolves it,
and replaces it with its job in one transaction.
"""

import logging
import threading
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

import msgspec

from sentinel.control.jobs.fleet import Resolved
from sentinel.control.jobs.submit import Checked, Prepared, Submitter
from sentinel.control.per_transaction import PerTransaction
from sentinel.core.store.connection import StoreError, query_among, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.core.workers import Workers
from sentinel.master.reactor.outcomes import Firing
from sentinel.model.errors import Invalid, Refused, SentinelError, explain
from sentinel.model.values import normalise, to_json

log = logging.getLogger(__name__)

TOPIC = "unresolved actions"
MAX_PER_RULE = 10_000
#: One transaction queues about this many jobs, counting each minion.
_BATCH = 200
_RULES_AT_ONCE = 8


class _Action(NamedTuple):
    firing: Firing
    name: str
    checked: Checked
    stored: float


_decode = msgspec.json.Decoder(_Action).decode


class Queue:
    """Where the reactor leaves these actions."""

    def __init__(self) -> None:
        self._counts = PerTransaction(lambda _: Counter[str]())

    def add(self, tx: Transaction, firing: Firing, name: str, checked: Checked) -> None:
        if (rule := str(firing.cause.rule)) not in (counts := self._counts(tx)):
            counts[rule] = scalar(
                tx, "SELECT COUNT(*) FROM unresolved_actions WHERE rule = ?", rule
            )
        if counts[rule] >= MAX_PER_RULE:
            raise Refused(
                f"{MAX_PER_RULE:,} actions of this rule wait for their targets to be resolved",
                hint="target by id or by label, which needs no pillar and no grains",
            )
        counts[rule] += 1
        firing = firing._replace(at=firing.at._replace(file=normalise(firing.at.file)))
        tx.defer(_write, (rule, to_json(_Action(firing, name, checked, time.time()))))


def _write(tx: Transaction, rows: list[tuple[str, str]]) -> None:
    tx.insert_many("unresolved_actions", "rule, body", rows)
    tx.notify(TOPIC)


class TargetResolver:
    """Turns the stored actions into jobs, on a thread for each rule, so none delays another."""

    def __init__(self, store: Store, submitter: Submitter, workers: Workers) -> None:
        self._store, self._submitter, self._workers = store, submitter, workers
        self._busy_rules: set[str] = set()
        self._may_have_work = threading.Event()
        self.wake = self._may_have_work.set
        self.wake()
        store.listen(TOPIC, lambda _: self.wake())

    def step(self) -> None:
        self._may_have_work.wait()
        self._may_have_work.clear()
        try:
            sql = "SELECT rule, MAX(seq) FROM unresolved_actions GROUP BY rule ORDER BY MIN(seq)"
            for rule, last_seq in self._store.query(sql):
                if rule not in self._busy_rules and len(self._busy_rules) < _RULES_AT_ONCE:
                    self._busy_rules.add(rule)
                    work = partial(self._work_on, rule, last_seq)
                    threading.Thread(target=work, name="slow target", daemon=True).start()
        except BaseException:
            self.wake()
            raise

    def _work_on(self, rule: str, last_seq: int) -> None:
        self._workers.persist(f"slow targets of {rule}", partial(self._resolve, rule, last_seq))
        self._busy_rules.remove(rule)
        self.wake()

    def _resolve(self, rule: str, last_seq: int) -> None:
        # A target that is resolved from now on is fresh enough for all of these actions.
        resolved: Resolved = {}
        while batch := self._prepare(rule, last_seq, resolved):
            if self._workers.stopping.is_set():
                return
            with self._store.transaction() as tx:
                self._enqueue(tx, batch)

    def _prepare(
        self, rule: str, last_seq: int, resolved: Resolved
    ) -> dict[int, tuple[_Action, Prepared | SentinelError]]:
        sql = "SELECT seq, body FROM unresolved_actions WHERE rule = ? AND seq <= ? ORDER BY seq"
        batch: dict[int, tuple[_Action, Prepared | SentinelError]] = {}
        size = 0
        for seq, body in self._store.query(f"{sql} LIMIT {_BATCH}", rule, last_seq):
            action = _decode(body)
            try:
                with self._submitter.fleet.remembering(resolved, may_be_slow=True):
                    prepared = self._submitter.authorise(action.checked)
                batch[seq], size = (action, prepared), size + len(prepared.minions)
            except StoreError:
                raise
            except SentinelError as error:
                batch[seq] = action, error
            except Exception as error:
                log.exception("rule %s: the target of %s cannot be resolved", rule, action.name)
                batch[seq] = action, Invalid(explain(error)[:1000])
            if size >= _BATCH:
                break
        return batch

    def _enqueue(
        self, tx: Transaction, batch: dict[int, tuple[_Action, Prepared | SentinelError]]
    ) -> None:
        sql = "SELECT seq, recalled FROM unresolved_actions WHERE seq IN"
        rows = sorted(query_among(tx, sql, list(batch)))
        tx.execute_many("DELETE FROM unresolved_actions WHERE seq = ?", [row[:1] for row in rows])
        for seq, recalled in rows:
            action, prepared = batch[seq]
            if isinstance(prepared, SentinelError):
                action.firing.log_refusal(tx, action.name, prepared)
                continue
            if guarded := prepared.action:
                age = guarded.context.age + max(0, time.time() - action.stored)
                context = guarded.context._replace(age=age, recalled=recalled)
                prepared = prepared._replace(action=guarded._replace(context=context))
            try:
                ttl = self._submitter.fleet.settings.job_ttl
                self._submitter.enqueue(tx, prepared, ttl=ttl, issued=action.stored)
            except Refused as error:
                action.firing.log_refusal(tx, action.name, error)
