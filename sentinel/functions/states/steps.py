"""Turns declarations into steps: extended, filtered, one per name, and in the order written."""

import copy
from collections.abc import Iterator
from typing import Any

from sentinel.core.config.yamlfile import Map, place_of
from sentinel.core.targeting import glob_matcher
from sentinel.functions.states.declarations import Declaration, HighData
from sentinel.functions.states.global_arguments import INVERSES, REQUISITES
from sentinel.model.errors import Invalid, Place, brief
from sentinel.model.kinds import coerce
from sentinel.model.values import Data

_LAST = 1_000_000


class Step:
    """One call of a state function. A declaration with `names` gives one for each name."""

    def __init__(self, declared: Declaration, name: Any, arguments: Map, index: int) -> None:
        self.id, self.module = declared.id, declared.module
        self.origin, self.at = declared.origin, declared.at
        self.function = declared.function
        self.name = name
        self.arguments = arguments
        #: Its place among the `names` of one declaration.
        self.index = index
        #: By requisite, the steps that it names.
        self.needs: dict[str, list[Step]] = {}

    def key(self) -> str:
        return f"{self.module}_|-{self.id}_|-{self.name}_|-{self.function}"

    def place(self, argument: str) -> Place:
        return self.arguments.places.get(argument, self.at)

    def __str__(self) -> str:
        return f"{self.module}: {self.id}"

    def view(self) -> Data:
        """Return the step in the shape of Salt's show_low_sls."""
        sls, saltenv, _ = self.origin
        what = {"state": self.module, "fun": self.function, "name": self.name, "__id__": self.id}
        return {**self.arguments, **what, "__sls__": sls, "__env__": saltenv}


def _apply_extensions(high: HighData) -> list[Declaration]:
    by_id = high.by_id
    for extension in high.extensions:
        if not (others := by_id.get(extension.id) or _find_by_name(high, extension)):
            hint = "include the file that declares it"
            problem = f"there is no id {brief(extension.id)} to extend"
            raise Invalid(problem, hint=hint, at=extension.at)
        if declared := next((each for each in others if each.module == extension.module), None):
            _extend(declared, extension)
        else:
            extension.arguments.setdefault("order", others[0].arguments.get("order"))
            others.append(extension)
    return [declared for declarations in by_id.values() for declared in declarations]


def _find_by_name(high: HighData, extension: Declaration) -> list[Declaration]:
    every = (each for declarations in high.by_id.values() for each in declarations)
    wanted = (extension.module, extension.id)
    return [each for each in every if (each.module, each.arguments.get("name")) == wanted][:1]


def _extend(declared: Declaration, extension: Declaration) -> None:
    """Apply an `extend`: it adds to requisites, and replaces every other argument."""
    declared.function, arguments = extension.function or declared.function, declared.arguments
    for key, value in extension.arguments.items():
        if key in ("name", "names"):
            arguments.pop("names", None)
        combined = value
        if key in (*REQUISITES, *INVERSES) and arguments.get(key) and value:
            combined = [*coerce(arguments[key], list[Any]), *coerce(value, list[Any])]
        arguments.put(key, combined, extension.arguments.places[key])


def _is_excluded(declared: Declaration, exclusions: list[Data]) -> bool:
    ids = [str(each["id"]) for each in exclusions if "id" in each]
    globs = [str(each["sls"]) for each in exclusions if "sls" in each]
    return declared.id in ids or any(glob_matcher(glob)(declared.origin.sls) for glob in globs)


def _steps_of(declared: Declaration) -> Iterator[Step]:
    if not declared.function:
        problem = f"{brief(declared.id)} names no function of {declared.module}"
        raise Invalid(problem, at=declared.at)
    shared = copy.deepcopy(declared.arguments)
    name, names = shared.pop("name", declared.id), shared.pop("names", None)
    if not names:
        yield Step(declared, name, shared, 0)
        return
    seen = []
    for index, entry in enumerate(coerce(names, list[Any]), 1):
        if entry in seen:
            continue
        seen.append(entry)
        arguments = copy.deepcopy(shared)
        pairs = entry.items() if isinstance(entry, dict) and entry else [(entry, None)]
        (name, overrides), *more = pairs
        parts = coerce(overrides or [], list[Any])
        if more or not all(isinstance(part, dict) for part in parts):
            problem = f"{brief(entry)} is not a name with its own arguments"
            raise Invalid(problem, at=shared.places["names"])
        for part in parts:
            for key, value in part.items():
                arguments.put(key, value, place_of(part, key) or declared.at)
        yield Step(declared, arguments.pop("name", name), arguments, index)


def _rank(step: Step) -> tuple[float, int, str]:
    order = step.arguments.get("order")
    if not isinstance(order, int | float):
        order = 0 if order == "first" else _LAST
    position = order + _LAST if order < 0 else order
    return position, step.index, f"{step.module}{step.name}{step.function}"


def steps_of(high: HighData) -> list[Step]:
    kept = (each for each in _apply_extensions(high) if not _is_excluded(each, high.exclusions))
    return sorted((step for declared in kept for step in _steps_of(declared)), key=_rank)
