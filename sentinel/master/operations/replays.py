"""Replays the stored events: through one rule, beside a draft, or to judge readiness."""

import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from sentinel.control.eventlog import log
from sentinel.control.guards import rule_adjustments
from sentinel.master.operations.arguments import Text
from sentinel.master.operations.rules import require_rule
from sentinel.master.readiness.assessment import Assessor
from sentinel.master.readiness.evidence import Evidence
from sentinel.master.services import Services
from sentinel.model.errors import Transient
from sentinel.model.events import Event
from sentinel.model.names import Principal
from sentinel.model.values import Data
from sentinel.reactor.comparison import Comparison
from sentinel.reactor.evaluator import Decision
from sentinel.reactor.loader import RuleLoader
from sentinel.reactor.replay import OfflineEnvironment, Replay, real_actions
from sentinel.reactor.rules import RuleSet

Days = Annotated[float, msgspec.Meta(gt=0, le=366)]

_ACTIONS_SHOWN, _SUBJECTS_SHOWN = 200, 1000
_MAX_SECONDS = 30
#: A replay competes with the reactor for the processor.
_one_at_a_time = threading.Lock()


class _Page(NamedTuple):
    events: list[Event]
    #: For each set of rules.
    decisions: list[list[Decision]]
    is_last: bool

    def actions(self, side: int = 0) -> list[Data]:
        return real_actions(self.decisions[side])


def _pages(services: Services, days: float, *sets: RuleSet) -> Generator[_Page, None, None]:
    """The exceptions that are in force now apply."""
    if not _one_at_a_time.acquire(timeout=5):
        raise Transient("another replay is under way")
    with ExitStack() as stack:
        stack.callback(_one_at_a_time.release)
        db, depth = services.store, services.config.settings.reactor_max_depth
        exceptions = rule_adjustments.load(db).exceptions
        environment = OfflineEnvironment(services.fleet.includes, services.addresses, exceptions)
        runs = [stack.enter_context(Replay(each, environment, depth)) for each in sets]
        position, end, is_last = (
            log.position_at(db, time.time() - days * 86400),
            log.head(db),
            False,
        )
        while not is_last:
            events, position = log.read(db, position)
            until = time.time() if (is_last := position >= end or not events) else None
            yield _Page(events, [list(run.run(events, until)) for run in runs], is_last)
            time.sleep(0.001)  # Lets the reactor take Python's lock.


class Trial(msgspec.Struct):
    name: str
    days: Days = 7


def replay(services: Services, principal: Principal, args: Trial) -> Iterator[Data | None]:
    rules, deadline = RuleSet([require_rule(services, args.name)]), time.monotonic() + _MAX_SECONDS
    counts, actions, events = Counter[str](), list[Data](), 0
    with closing(_pages(services, args.days, rules)) as pages:
        for page in pages:
            lines, events = page.actions(), events + len(page.events)
            counts.update(line.get("function", "refused") for line in lines)
            actions = [*actions, *lines][-_ACTIONS_SHOWN:]
            yield None
            if time.monotonic() > deadline:
                break
    yield {"events": events, "complete": page.is_last, "counts": dict(counts), "actions": actions}


class Draft(msgspec.Struct):
    #: Rules and overrides, as in a file of `reactor.d`. Each takes the place of its live version.
    text: Annotated[str, msgspec.Meta(min_length=1, max_length=1 << 18)]
    days: Days = 7


def compare(services: Services, principal: Principal, args: Draft) -> Iterator[Data | None]:
    live = services.rules().by_name
    drafts = RuleLoader(services.config).compile_draft(args.text, Path("draft"), live)
    before = RuleSet(live[name] for name in drafts if name in live)
    comparison, changes, counts, events = Comparison(), list[Data](), Counter[str](), 0
    with closing(
        _pages(services, args.days, RuleSet(filter(None, drafts.values())), before)
    ) as pages:
        for page in pages:
            found = comparison.changes(page.actions(0), page.actions(1))
            counts.update(each["change"] for each in found)
            changes, events = [*changes, *found][-_ACTIONS_SHOWN:], events + len(page.events)
            yield None
    newly_hit, spared = comparison.newly_hit(), comparison.spared()
    yield {
        "rules": list(drafts),
        "events": events,
        "newly_hit": newly_hit[:_SUBJECTS_SHOWN],
        "spared": spared[:_SUBJECTS_SHOWN],
        "counts": {**counts, "newly_hit": len(newly_hit), "spared": len(spared)},
        "changes": changes,
    }


class Readiness(msgspec.Struct):
    #: By default every rule.
    name: Text | None = None
    days: Days = 7


def readiness(services: Services, principal: Principal, args: Readiness) -> Iterator[Data | None]:
    rules = RuleSet([require_rule(services, args.name)]) if args.name else services.rules()
    since = time.time() - args.days * 86400
    evidence = Evidence(services.store, rules, since)
    with closing(_pages(services, args.days, rules)) as pages:
        for page in pages:
            evidence.add_events(page.events)
            evidence.add_decisions(page.decisions[0])
            yield None
    assessor = Assessor(services, rules, evidence, since)
    yield from map(assessor.assess, rules.rules)
