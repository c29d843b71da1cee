"""Compiles the parts of a playbook that may hold templates."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from sentinel.core.config.schema import lower_keys
from sentinel.core.config.yamlfile import Map
from sentinel.core.jobs.actions import NeedsEvent, RawAction, to_request
from sentinel.core.render.sandbox import MissingField, Sandbox
from sentinel.core.render.skeleton import SkeletonSandbox
from sentinel.core.render.templates import Condition, TreeTemplate
from sentinel.model.errors import Invalid, Place
from sentinel.model.events import Event
from sentinel.model.jobs import Request
from sentinel.model.values import Data
from sentinel.orchestrate.definition.plan import Call

VARIABLES = ("inputs", "steps", "run")


class Templates:
    def __init__(self) -> None:
        self._condition_sandbox, self._skeleton_sandbox = Sandbox(), SkeletonSandbox()

    def call(self, name: str, written: Map, names: Collection[str] = VARIABLES) -> Call:
        template = TreeTemplate(self._skeleton_sandbox, written, names)
        (function,) = written

        def raw_action(tree: Map) -> RawAction:
            return RawAction(name, function, tree[function], written.places[function])

        def request(variables: Data) -> Request:
            return to_request(raw_action(template.render(variables)))

        with contextlib.suppress(NeedsEvent):
            to_request(raw_action(template.outlines()[0]), outline=True)
        return Call(function, request)

    def value(self, value: Any, at: Place) -> Callable[[Data], Any]:
        tree = Map(at)
        tree.put("it", value, at)
        template = TreeTemplate(self._skeleton_sandbox, tree, VARIABLES)
        return lambda variables: template.render(variables)["it"]

    def condition(self, source: str, at: Place, names: Collection[str] = VARIABLES) -> Condition:
        return Condition(self._condition_sandbox, source, at, names)


def event_passes(condition: Condition, variables: Data, event: Event) -> bool:
    """Evaluate a condition on an event. It is false if it reads a field that the event lacks."""
    scope = {**variables, "tag": event.tag, "data": event.data, "origin": event.origin}
    with contextlib.suppress(MissingField):
        return bool(condition.evaluate(scope))
    return False


def split_calls(body: Any, at: Place, hint: str) -> tuple[Map, Map]:
    """The functions that a step names, and its other keys."""
    calls, options = Map(at), Map(at)
    if isinstance(body, str):
        calls.put(body, None, at)
    elif isinstance(body, Map):
        for key, value in body.items():
            (calls if "." in key else options).put(key, value, body.places[key])
    else:
        raise Invalid("a step does one thing", hint=hint, at=at)
    return calls, lower_keys(options)
