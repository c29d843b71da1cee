"""Keeps the master's orders on disk, and starts the minion's rules once there are any."""

import threading
from collections.abc import Callable

import msgspec

from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Transaction
from sentinel.core.store.schema import counter, set_counter
from sentinel.core.workers import Workers
from sentinel.minion.job_inbox import JobInbox
from sentinel.minion.restore_detector import RestoreDetector
from sentinel.minion.services import MinionServices
from sentinel.model.jobs import Result
from sentinel.model.rule_set import NEVER_HELD, MinionRuleSet, SentPause

#: Names the counter of the last record in the events lane that the rules have seen.
CURSOR = "judged"


def stored_digest(db: Reader) -> str:
    return str(scalar(db, "SELECT digest FROM orders", default=""))


class RuleSetStore:
    def __init__(
        self, parts: MinionServices, workers: Workers, inbox: JobInbox, amnesia: RestoreDetector
    ) -> None:
        self._parts = parts
        self._workers = workers
        self._inbox = inbox
        self._amnesia = amnesia
        self.current = MinionRuleSet()
        self._lock = threading.Lock()
        self._on_duty = False
        self._wake_rules: Callable[[], object] | None = None

    def load(self) -> None:
        body = scalar(self._parts.store, "SELECT body FROM orders")
        try:
            self.current = (
                msgspec.msgpack.decode(body, type=MinionRuleSet) if body else MinionRuleSet()
            )
        except (msgspec.DecodeError, TypeError):
            self.take(MinionRuleSet())  # Damaged. The master sends them again.

    def take(self, orders: MinionRuleSet) -> None:
        before = self.current
        if orders.protected is not None:
            self._parts.protection.keep_masters_list(orders.protected)
        with self._parts.spool.urgent() as tx:
            tx.execute("DELETE FROM orders")
            body = msgspec.msgpack.encode(orders)
            tx.execute("INSERT INTO orders VALUES (?, ?)", orders.digest, body)
            if not before.rules:
                # What is spooled already may be on its way, so it is the master's to judge.
                set_counter(tx, CURSOR, self._parts.spool.written(tx, "events"))
            if not orders.rules:
                for table in ("windows", "sightings"):
                    tx.execute(f"DELETE FROM {table}")
            for pause in orders.pauses:
                # What the master sends during a pause, a person has approved.
                if pause not in before.pauses:
                    self._call_off(tx, pause)
        self.current = orders
        self._tend_rules()

    def _call_off(self, tx: Transaction, pause: SentPause) -> None:
        running = self._parts.activity.now() if self._parts.activity else {}
        for job in self._inbox.queued(tx):
            is_meant = job.cause.rule and pause.rule in (None, job.cause.rule)
            if is_meant and job.function not in NEVER_HELD and job.jid not in running:
                self._inbox.settle(
                    tx, job.jid, Result.of("refused", f"Not started: {pause.reason}")
                )

    def sendable(self) -> int | None:
        """An event waits for the rules, since it tells the master what they made of it."""
        return counter(self._parts.store, CURSOR) if self.current.rules else None

    def go_on_duty(self) -> None:
        self._on_duty = True
        if not self.current.rules:
            self._parts.report_problems("rules", [])
        self._tend_rules()

    def _tend_rules(self) -> None:
        with self._lock:
            if self._wake_rules:
                self._wake_rules()
            elif self._on_duty and self.current.rules:
                # Here, so that a minion with no rule never loads the reactor or Jinja.
                from sentinel.minion.rules import MinionReactor

                rules = MinionReactor(self._parts, self._inbox, self._amnesia, lambda: self.current)
                self._wake_rules = rules.wake
                self._workers.repeat("rules", rules.step, rules.wake)
