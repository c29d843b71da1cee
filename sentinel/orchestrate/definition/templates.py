"""Compiles the parts of a playbook that may hold templates."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from sentinel.core.config.schema import lower_keys
from sentinel.core.config.yamlfile import Map
from sentinel.core.jobs.actions import NeedsEvent, RawAction, to_request
from sentinel.core.render.sandbox import Sandbox
from sentinel.core.render.skeleton import SkeletonSandbox
from sentinel.core.render.templates import Condition, TreeTemplate
from sentinel.model.errors import Invalid, Place
from sentinel.model.jobs import Request
from sentinel.model.values import Data
from sentinel.orchestrate.definition.plan import Call

VARIABLES = ("inputs", "steps", "run")


class Templates:
    def __init__(self) -> None:
        self._plain, self._binding = Sandbox(), SkeletonSandbox()

    def call(self, name: str, written: Map, seen: Collection[str] = VARIABLES) -> Call:
        template, (function,) = TreeTemplate(self._binding, written, seen), written

        def declared(tree: Map) -> RawAction:
            return RawAction(name, function, tree[function], written.places[function])

        def request(variables: Data) -> Request:
            return to_request(declared(template.render(variables)))

        with contextlib.suppress(NeedsEvent):
            to_request(declared(template.outlines()[0]), outline=True)
        return Call(function, request)

    def value(self, value: Any, at: Place) -> Callable[[Data], Any]:
        (tree := Map(at)).put("it", value, at)
        template = TreeTemplate(self._binding, tree, VARIABLES)
        return lambda variables: template.render(variables)["it"]

    def condition(self, source: str, at: Place, seen: Collection[str] = VARIABLES) -> Condition:
        return Condition(self._plain, source, at, seen)


def split_calls(body: Any, at: Place, hint: str) -> tuple[Map, Map]:
    """The functions that a step names, and its other keys."""
    calls, own = Map(at), Map(at)
    if isinstance(body, str):
        calls.put(body, None, at)
    elif isinstance(body, Map):
        for key, value in body.items():
            (calls if "." in key else own).put(key, value, body.places[key])
    else:
        raise Invalid("a step does one thing", hint=hint, at=at)
    return calls, lower_keys(own)
