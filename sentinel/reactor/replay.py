"""Runs events through the real evaluator with no daemon, for `rule replay` and `rule test`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from msgspec.structs import replace

from sentinel.core.guards import event_text as guards
from sentinel.core.secrets.patterns import mask_event
from sentinel.core.store.schema import open_sqlite
from sentinel.core.targeting.escape import literal_target
from sentinel.model.address_facts import AddressLookup
from sentinel.model.drills import is_drill
from sentinel.model.errors import SentinelError
from sentinel.model.events import Event
from sentinel.model.rule_adjustments import RuleException
from sentinel.model.values import Data, normalise
from sentinel.plugin.registry import find_function
from sentinel.reactor.address_requests import request_names
from sentinel.reactor.evaluator import Decision, RuleEnvironment, RuleEvaluator
from sentinel.reactor.rules import Rule, RuleSet
from sentinel.reactor.window_store import SelfContainedMemory

_PAGE = 2000


class OfflineEnvironment(RuleEnvironment):
    """An environment with real targets, and no pause, silence or drill."""

    def __init__(
        self,
        includes: Callable[[str, str], bool],
        addresses: AddressLookup | None = None,
        exceptions: Mapping[str, Sequence[RuleException]] | None = None,
    ) -> None:
        self._includes, self.addresses = includes, addresses or self.addresses
        self._exceptions = exceptions or {}

    def exceptions_to(self, rule: Rule) -> Sequence[RuleException]:
        return self._exceptions.get(rule.name, ())

    def includes(self, target: str, origin: str) -> bool:
        return self._includes(target, origin)


class Replay:
    """Evaluates events in order. Windows go to a temporary store, so any number of keys fits."""

    def __init__(
        self, rules: RuleSet, environment: RuleEnvironment, max_depth: int, *, dns: bool = False
    ) -> None:
        """With `dns`, the rules request the look-ups that they would on a master."""
        self._requests_names = dns
        self._rules, self._environment, self._max_depth = rules, environment, max_depth
        self._folder = TemporaryDirectory(prefix="sentinel-replay-")
        self._store = open_sqlite(Path(self._folder.name, "scratch.db"), "minion")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder, closing(self._store):
            pass

    def run(self, events: Iterable[Event], until: float | None = None) -> Iterator[Decision]:
        """With `until`, the clock then goes on to that instant."""
        source = iter(events)
        while page := list(islice(source, _PAGE)):
            yield from self._evaluate_page(page, None)
        while until is not None and (decisions := self._evaluate_page([], until)):
            yield from decisions

    def _evaluate_page(self, page: Sequence[Event], until: float | None) -> list[Decision]:
        memory = SelfContainedMemory(self._store)
        for event in page:
            rules = [rule for rule, _ in self._rules.matching(event.tag)]
            for rule in rules if self._requests_names else ():
                request_names(rule, event, self._environment.addresses)
            # Only a window reads an event again, and on a master it then finds secrets masked.
            if any(rule.count or rule.sequence for rule in rules):
                memory.remember_event(replace(event, data=mask_event(event.tag, event.data)), 0)
        evaluator = RuleEvaluator(self._rules, memory, self._environment, self._max_depth)
        decisions = [decision for event in page for decision in evaluator.evaluate(event)]
        decisions += evaluator.tick(until) if until is not None else ()
        with self._store.transaction() as tx:
            memory.write(tx)
        return decisions


def real_actions(decisions: Iterable[Decision]) -> list[Data]:
    """The lines of `actions_of`, except for drills."""
    real = (each for each in decisions if not is_drill(each.event.data))
    return [line for each in real for line in actions_of(each)]


def actions_of(decision: Decision) -> Iterator[Data]:
    """A line for each action, and for each that the guards on text would refuse."""
    event = decision.event
    context = {"rule": decision.rule.name, "mode": decision.rule.mode, "event": event.id}
    context |= {"time": event.view()["time"], "origin": event.origin}
    for fault in decision.faults:
        yield {**context, "refused": normalise(str(fault))}
    for name, request in decision.actions:
        try:
            function = find_function(request.client, request.function)
            guarded, _ = guards.guard_arguments(function, request)
            function.bind(guarded.args, guarded.kwargs)
            if request.client == "local":
                literal_target(request.target or "", request.target_type)
        except SentinelError as error:
            yield {**context, "refused": normalise(f"{name}: {error}")}
        else:
            yield {**context, "name": name, **request.view()}
