"""Scanners' findings: importing and listing them, and accepting their risk."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Annotated

import msgspec

from sentinel.control.access.roles import Right
from sentinel.control.findings import deadlines, finding_store, imports, risks
from sentinel.control.findings.host_matching import HostDirectory
from sentinel.control.findings.values import Page
from sentinel.master.operations import jobs
from sentinel.master.operations.arguments import NoArguments, RequiredReason
from sentinel.master.operations.progress import progress_replies
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, NoAnswer, brief, require_unchanged
from sentinel.model.names import EVENT_ID_PATTERN, NAME_PATTERN, Principal
from sentinel.model.units import LONGEST_DURATION
from sentinel.model.values import Data

ImportId = Annotated[str, msgspec.Meta(pattern=EVENT_ID_PATTERN)]
Count = Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]
_PRUNE_INTERVAL = 600
_MAX_STEP_SECONDS = 1.0


def _directory(services: Services) -> HostDirectory:
    return HostDirectory(
        services.fleet.members(sorted(services.fleet.accepted()), with_grains=True)
    )


def _advance(services: Services, directory: HostDirectory) -> None:
    spans = msgspec.structs.asdict(services.config.settings.vuln_deadlines)
    imports.advance(services.store, directory, spans)
    # The write lock is not fair, and a burst of these would keep events waiting.
    time.sleep(0.002)


class Part(msgspec.Struct):
    id: ImportId
    number: Count
    page: Page


def stage(services: Services, principal: Principal, args: Part) -> Iterator[bool]:
    with services.store.transaction() as tx:
        imports.stage(tx, args.id, args.number, args.page)
    yield True


class Import(msgspec.Struct):
    id: ImportId
    pages: Count
    source: Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]
    partial: bool = False
    #: A compound target: the minions that the whole report is about.
    minions: str | None = None


def finish(services: Services, principal: Principal, args: Import) -> Iterator[Data | None]:
    minions = None
    if args.minions is not None:
        minions = next(jobs.preview(services, principal, jobs.Preview(args.minions, "compound")))
        if not minions:
            raise NoAnswer(f"no minion matches {brief(args.minions)}, so nothing was imported")
    progress = imports.Progress(principal.name, args.source, args.partial, minions)
    with services.store.transaction() as tx:
        imports.seal(tx, args.id, args.pages, progress)
    directory = _directory(services)
    while not (outcome := imports.outcome(services.store, args.id)):
        _advance(services, directory)
        yield None
    deadlines.announce(services.store)
    yield outcome


class Search(finding_store.FindingFilter):
    state: finding_store.State = "open"
    limit: Annotated[int, msgspec.Meta(ge=1, le=500)] = 50
    cursor: finding_store.Text | None = None


def search(services: Services, principal: Principal, args: Search) -> Iterator[Data]:
    found = finding_store.page(services.store, args, args.state, args.cursor, args.limit + 1)
    items = [each.view() for each in found[: args.limit]]
    yield {"items": items, "next": items[-1]["id"] if len(found) > args.limit else None}


def summary(services: Services, principal: Principal, args: NoArguments) -> Iterator[Data]:
    yield finding_store.summary(services.store)


class Decision(finding_store.FindingFilter, kw_only=True):
    reason: RequiredReason
    #: If set, with `id`, fail unless the finding's `revision` still has this value.
    if_revision: int | None = None


def _decision(
    services: Services, principal: Principal, args: Decision, right: Right = "act"
) -> risks.Decision:
    if args.if_revision is not None:
        if not args.id:
            raise Invalid("if_revision needs the finding's id")
        for finding in finding_store.select(services.store, "id = ?", args.id):
            require_unchanged("the finding", args.if_revision, finding.revision)
    authorize = partial(services.authorizer.require, principal, right)
    return risks.Decision(
        services.store, args, principal.name, args.reason, authorize, args.if_revision
    )


def _carry_out(change: risks.Change, batch_sizes: Iterator[int]) -> Iterator[Data | None]:
    yield from progress_replies(batch_sizes, len(change.found))
    yield change.summary()


class Acceptance(Decision, kw_only=True):
    #: In seconds.
    duration: Annotated[float, msgspec.Meta(gt=0, le=LONGEST_DURATION)]


def accept(services: Services, principal: Principal, args: Acceptance) -> Iterator[Data | None]:
    yield from _carry_out(*_decision(services, principal, args).accept(args.duration))


def reopen(services: Services, principal: Principal, args: Decision) -> Iterator[Data | None]:
    yield from _carry_out(*_decision(services, principal, args).reopen())


def forget(services: Services, principal: Principal, args: Decision) -> Iterator[Data | None]:
    yield from _carry_out(*_decision(services, principal, args, "administer").forget())


class Upkeep:
    """Finishes interrupted imports, ends expired acceptances, and logs deadlines."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._prune_due = time.monotonic() + _PRUNE_INTERVAL

    def step(self) -> None:
        services, store = self._services, self._services.store
        if imports.is_busy(store):
            directory, until = _directory(services), time.monotonic() + _MAX_STEP_SECONDS
            while imports.is_busy(store) and time.monotonic() < until:
                _advance(services, directory)
        risks.expire(store)
        deadlines.announce(store)
        if time.monotonic() > self._prune_due:
            self._prune_due = time.monotonic() + _PRUNE_INTERVAL
            imports.prune(store)
            finding_store.prune(store, time.time() - services.config.settings.keep_events)
