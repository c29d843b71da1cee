"""One call of a `state` function: it loads the files, takes the lock, and runs the plan."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from sentinel.core.config.yamlfile import Map
from sentinel.core.files import locked
from sentinel.core.render.sls import matching_top_entries
from sentinel.functions.states.declarations import HighData, Origin
from sentinel.functions.states.engine import StateRun
from sentinel.functions.states.plan import PlanErrors, PlannedStep, plan
from sentinel.functions.states.steps import Step
from sentinel.model.errors import Invalid, Place, Refused, SentinelError
from sentinel.model.nested_data import merge
from sentinel.model.provenance import mark_event_text
from sentinel.model.values import MAX_RETURN_BYTES, Data, normalise
from sentinel.plugin.context import Context, Scope
from sentinel.plugin.functions import Exited

_HAS_LOCK = "holds the lock on state runs"


def state_lock(cache_dir: Path) -> Path:
    return cache_dir / "states.lock"


def _default_run(ctx: Context, planned: dict[Step, PlannedStep]) -> StateRun:
    return StateRun(ctx, planned, failhard=bool(ctx.options.get("failhard")))


def _every_value_marked(value: Any) -> Any:
    """Mark every value as an event's text. A plain key stays, or no template could look it up."""
    if isinstance(value, dict):
        return {mark_event_text(key): _every_value_marked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_every_value_marked(item) for item in value]
    return mark_event_text(value, every=True)


class Request:
    """The options of one state run, and the context that it runs in."""

    def __init__(
        self,
        ctx: Context,
        *,
        test: bool | None = None,
        pillar: Data | None = None,
        saltenv: str | None = None,
    ) -> None:
        self._saltenv = saltenv or ctx.options.get("saltenv")
        self._from_event = ctx.job.from_event
        test = (ctx.scope.test or bool(ctx.options.get("test"))) if test is None else test
        if pillar and self._from_event:
            mark = _every_value_marked if ctx.marks_plain_words else mark_event_text
            pillar = mark(pillar)
        if pillar:
            pillar = merge(ctx.pillar, pillar)
        self._ctx = ctx.with_scope(Scope(self._saltenv or "base", test=test), pillar or None)

    def load(self, names: list[Any] | None, exclude: list[Any] | None = None) -> HighData:
        high = HighData(self._ctx)
        high.exclude(exclude or [])
        if names is None:
            if not (assignments := matching_top_entries(self._ctx, self._saltenv)):
                hint = "name an SLS file, or add it to top.sls"
                raise Invalid(f"no top file gives {self._ctx.id} any state", hint=hint)
            for assignment in assignments:
                for name in assignment.names:
                    high.load(name, assignment.saltenv, assignment.at)
        for name in map(str, names or ()):
            if "mods" in self._from_event and mark_event_text(name) is not name:
                raise Refused("an event may name an SLS file only by a plain word")
            high.load(name, self._ctx.scope.saltenv)
        return high

    def single(self, function: str, name: Any, arguments: Data) -> HighData:
        declared = {"name": name, **arguments}
        for key in declared.keys() & self._from_event:
            declared[key] = mark_event_text(declared[key], every=True)
        at, high = Place("state.single"), HighData(self._ctx)
        body = Map(at)
        body.put(function, [declared], at)
        high.add(name, body, Origin("", self._ctx.scope.saltenv), at)
        return high

    @contextlib.contextmanager
    def _locked(self, *, concurrent: bool) -> Iterator[None]:
        job_cache = self._ctx.job_cache
        if concurrent or self._ctx.scope.test or _HAS_LOCK in job_cache:
            yield
            return
        with locked(state_lock(self._ctx.cache_dir)):
            job_cache[_HAS_LOCK] = True
            try:
                yield
            finally:
                del job_cache[_HAS_LOCK]

    def apply(
        self,
        load: Callable[[], HighData],
        *,
        concurrent: bool = False,
        run: Callable[[Context, dict[Step, PlannedStep]], StateRun] = _default_run,
    ) -> Exited:
        with self._locked(concurrent=concurrent):
            try:
                planned = plan(load())
            except (Invalid, Refused) as error:
                return _not_run([error])
            except PlanErrors as several:
                return _not_run(several.errors)
            report = run(self._ctx, planned).run()
        failed = any(each["result"] is False for each in report.values())
        return Exited(_truncate(normalise(report)), 2 if failed else 0)


def _not_run(errors: list[SentinelError]) -> Exited:
    refused = any(isinstance(error, Refused) for error in errors)
    return Exited(list(dict.fromkeys(map(str, errors))), 1, "refused" if refused else "invalid")


def _truncate(report: Data) -> Data:
    """Cut the largest steps' details until the report fits in a return."""
    sizes = {key: len(msgspec.msgpack.encode(each)) + len(key) * 4 for key, each in report.items()}
    excess = sum(sizes.values()) - MAX_RETURN_BYTES * 9 // 10
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        each = report[key]
        each["changes"] = each["changes"] and {"cut": "too large to return"}
        each["comment"] = each["comment"][:200]
        excess -= sizes[key] - len(msgspec.msgpack.encode(each)) - len(key) * 4
    return report
