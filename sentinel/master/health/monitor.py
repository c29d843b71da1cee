"""Runs the master's health checks, and opens a ticket for each problem in the fleet."""

from collections.abc import Callable

from sentinel.control import problems
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.unused_settings import ignored_settings
from sentinel.core.problems import open_problems
from sentinel.core.store.connection import StoreError
from sentinel.core.targeting.regex_terms import timeout_problems
from sentinel.core.workers import Workers
from sentinel.master.health import failing_rules
from sentinel.master.health.problem_tickets import ProblemTickets
from sentinel.master.health.unreachable_rules import UnreachableRules
from sentinel.master.operations.file_checks import playbook_errors
from sentinel.master.reactor import deferred_events
from sentinel.master.reactor.live_rules import LiveRules
from sentinel.master.reactor.rule_distribution import RuleDistributor
from sentinel.master.retention import Retention
from sentinel.master.services import Services
from sentinel.model.errors import Halt, explain
from sentinel.model.names import MASTER
from sentinel.model.problems import Problem, by_file, problem
from sentinel.orchestrate.definition.playbook import playbook_files
from sentinel.reactor.rules import RuleSet

INTERVAL = 1.0


class _Playbooks:
    """Checks playbooks when they change. Otherwise a broken one would show only when it is run."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._changes = ChangeDetector()
        self._checked: RuleSet | None = None
        self._problems: list[Problem] = []

    def problems(self) -> list[Problem]:
        config, rules = self._services.config, self._services.rules()
        if self._changes.has_stable_change() or rules is not self._checked:
            self._checked = None
            self._changes.forget()
            self._changes.watch(config.paths.config / "playbooks")
            self._changes.watch_all(playbook_files(config.paths.config).values())
            self._problems = by_file(playbook_errors(config, rules.rules))
            self._checked = rules
        return self._problems


class HealthMonitor:
    def __init__(
        self,
        services: Services,
        live_rules: LiveRules,
        distributor: RuleDistributor,
        workers: Workers,
        pruner: Retention,
        feed_problems: Callable[[], list[Problem]],
    ) -> None:
        self._fleet = services.fleet
        self._store = services.store
        self._tickets = ProblemTickets(services.store, services.submitter, services.connected)
        in_settings = by_file(ignored_settings(services.config.paths.config, "master"))
        self._sources: dict[str, Callable[[], list[Problem]]] = {
            "rules": lambda: live_rules.problems,
            "unheard rules": UnreachableRules(services).problems,
            failing_rules.SOURCE: failing_rules.FailingRules(services).problems,
            "rules for minions": lambda: by_file(distributor.errors),
            "playbooks": _Playbooks(services).problems,
            "settings": lambda: in_settings,
            "housekeeping": pruner.problems,
            "feeds": feed_problems,
            "targets": timeout_problems,
            "deferred events": lambda: deferred_events.problems(services.store),
            "threads": workers.problems,
        }

    def step(self) -> None:
        self.find_problems()
        current = open_problems(self._store)
        if minions := {each.origin for each in current} - {MASTER}:
            for removed in minions.difference(self._fleet.accepted()):
                with self._store.transaction() as tx:
                    problems.forget_minion(tx, removed)
                current = [each for each in current if each.origin != removed]
        self._tickets.step(current)

    def find_problems(self) -> None:
        for source, find in self._sources.items():
            try:
                current = find()
            except (StoreError, Halt):
                raise
            except Exception as error:
                # One check that fails must not keep the other problems from their tickets.
                current = [problem("unchecked", f"{source} cannot be checked: {explain(error)}")]
            problems.report(self._store, source, current)
