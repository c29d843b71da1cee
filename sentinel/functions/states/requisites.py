"""Finds the steps that each requisite names, and an order in which all can run."""

import copy
import graphlib
import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sentinel.core.config.yamlfile import place_of
from sentinel.core.targeting import glob_matcher, is_glob
from sentinel.functions.states.global_arguments import INVERSES, REQUISITES
from sentinel.functions.states.steps import Step
from sentinel.model.errors import Invalid, Place, brief, suggest, within
from sentinel.model.kinds import coerce
from sentinel.model.provenance import holds_event_text

#: The reverse of `prereq`: the step that a `prereq` names must run after the step that names it.
PREREQUIRED = "prerequired"
_UNORDERED = ("listen", "use", "prereq")


class _Index:
    def __init__(self, steps: list[Step], includes: dict[str, list[str]]) -> None:
        self._includes = includes
        self._by_word: defaultdict[str, list[Step]] = defaultdict(list)
        self._by_sls: defaultdict[str, list[Step]] = defaultdict(list)
        for step in steps:
            self._by_sls[step.origin.sls].append(step)
            for word in {step.id, str(step.name)}:
                self._by_word[word].append(step)

    def _with_includes(self, names: list[str]) -> list[str]:
        for name in names:
            names += [other for other in self._includes.get(name, ()) if other not in names]
        return names

    def find(self, kind: str, value: Any, asking: Step, at: Place) -> list[Step]:
        word, table = str(value), self._by_sls if kind == "sls" else self._by_word
        known = {*table, *self._includes} if kind == "sls" else table.keys()
        words = [word]
        if word not in known and is_glob(word) and not holds_event_text(value):
            words = list(filter(glob_matcher(word), known))
        found = [
            step
            for each in (self._with_includes(words) if kind == "sls" else words)
            for step in table.get(each, ())
            if kind in ("sls", "id", step.module)
        ]
        if not found:
            what = {"sls": "SLS with states called", "id": "state"}.get(kind, f"{kind} state")
            hint = "it is there, but of another module" if word in known else suggest(word, known)
            raise Invalid(f"there is no {what} {brief(word)}", hint=hint, at=at)
        # A state and a sibling often share an id or a name.
        return [step for step in found if step is not asking] or found


def _steps_named(index: _Index, step: Step, requisite: str) -> Iterator[Step]:
    for entry in coerce(step.arguments.get(requisite) or [], list[Any]):
        for kind, value in entry.items() if isinstance(entry, dict) else [("id", entry)]:
            at = place_of(entry, kind) or step.place(requisite)
            with within(f"{step.id}: {requisite}"):
                yield from index.find(str(kind), value, step, at)


def link(steps: list[Step], includes: dict[str, list[str]]) -> None:
    index = _Index(steps, includes)

    def add(step: Step, requisite: str, other: Step) -> None:
        step.needs.setdefault(requisite, []).append(other)
        if requisite == "prereq":
            add(other, PREREQUIRED, step)

    for step in steps:
        for requisite in step.arguments.keys() & REQUISITES:
            for other in _steps_named(index, step, requisite):
                add(step, requisite, other)
        for inverse in step.arguments.keys() & INVERSES:
            for other in _steps_named(index, step, inverse):
                add(other, inverse.removesuffix("_in"), step)
    borrowed = [
        (step, key, value, other.place(key))
        for step in steps
        for other in step.needs.get("use", ())
        for key, value in other.arguments.items()
        if key not in (*REQUISITES, *INVERSES)
    ]
    for step, key, value, at in borrowed:
        if key not in step.arguments:
            step.arguments.put(key, copy.deepcopy(value), at)


def _predecessors(step: Step) -> set[Step]:
    """Return the steps that must run first. For a `prereq`, that includes what its target needs."""
    before: set[Step] = set()
    visited, pending = {step}, [step]
    while pending:
        for requisite, others in (current := pending.pop()).needs.items():
            if requisite == "prereq":
                pending += set(others) - visited
                visited.update(others)
            elif requisite not in _UNORDERED and (requisite != PREREQUIRED or current is step):
                before.update(others)
    return before


def in_order(steps: list[Step]) -> list[Step]:
    """Keep the written order, but move each needed step up to before the first that needs it."""
    rank = {step: number for number, step in enumerate(steps)}
    graph = {step: _predecessors(step) for step in steps}
    urgency = dict(rank)
    for step, needed in graph.items():
        for other in needed:
            urgency[other] = min(urgency[other], rank[step])
    try:
        (sorter := graphlib.TopologicalSorter(graph)).prepare()
    except graphlib.CycleError as error:
        raise _cycle(error.args[1][::-1]) from None
    ordered: list[Step] = []
    ready: list[tuple[int, int]] = []
    while sorter.is_active():
        for step in sorter.get_ready():
            heapq.heappush(ready, (urgency[step], rank[step]))
        ordered.append(steps[heapq.heappop(ready)[1]])
        sorter.done(ordered[-1])
    return ordered


def _cycle(steps: list[Step]) -> Invalid:
    chain = " needs ".join(f"{step} ({step.at})" for step in steps)
    return Invalid(f"requisites form a cycle: {chain}", hint="take one of them out", at=steps[0].at)
