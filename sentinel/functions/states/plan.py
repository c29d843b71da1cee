"""Checks every step before any runs, so that a file that cannot run changes nothing."""

from typing import NamedTuple

from sentinel.core.config.schema import build
from sentinel.core.config.yamlfile import Map
from sentinel.core.guards import event_text as guards
from sentinel.core.render.serialisers import without_places
from sentinel.functions.states import conditions, requisites
from sentinel.functions.states.declarations import HighData
from sentinel.functions.states.global_arguments import COMMON, GlobalArguments
from sentinel.functions.states.steps import Step, steps_of
from sentinel.model.errors import Invalid, Place, Refused, SentinelError, brief, suggest, within
from sentinel.model.provenance import holds_event_text
from sentinel.model.values import Data
from sentinel.plugin.registry import find_function
from sentinel.plugin.states import State


class PlannedStep(NamedTuple):
    """A step whose function has been found, and whose arguments have been checked."""

    state: State
    #: The state function's own arguments, including `name`.
    arguments: Data
    common: GlobalArguments


class PlanErrors(Exception):
    """All the errors that keep a run from starting."""

    def __init__(self, errors: list[SentinelError]) -> None:
        self.errors = errors


def find_state(name: str) -> State:
    if name.startswith("salt."):
        hint = "run this file with `sentinel run state.orchestrate`"
        raise Invalid(f"{name[:80]} runs only in an orchestration", hint=hint)
    if not isinstance(found := find_function("state", name), State):
        raise Invalid(f"{name} is not a state", hint="declare it with @state, not @function")
    return found


def unsupported(state: State, argument: str, at: Place) -> Invalid | None:
    if argument in COMMON or state.by_name(argument):
        return None
    hint = suggest(argument, {*state.parameters, *COMMON})
    return Invalid(
        f"{state.name} does not support the argument {brief(argument)}",
        hint=hint or f"`sentinel call sys.state_doc {state.name}` lists those that it does",
        at=at,
    )


def _plan_step(step: Step) -> PlannedStep:
    if holds_event_text([step.module, step.function, *step.arguments]):
        raise Refused("an event may give a value, but not a state's function or an argument's name")
    state = find_state(f"{step.module}.{step.function}")
    if errors := [e for key in step.arguments if (e := unsupported(state, key, step.place(key)))]:
        raise PlanErrors(list(errors))
    arguments, common = {"name": step.name}, Map(step.at)
    for key, value in step.arguments.items():
        if key not in COMMON or (key == "check_cmd" and key in state.parameters):
            arguments[key] = without_places(value)
        elif key in GlobalArguments.__struct_fields__:
            common.put(key, value, step.place(key))
    for key, value in arguments.items():
        with within(at=step.place(key)):
            state.bind([], {key: value}, partial=True)
    state.bind(*guards.guard_call(state, [], arguments))
    if "listen" in step.needs and not state.watches:
        raise Invalid(f"{state.name} has nothing to do when it listens", hint="use onchanges")
    global_arguments = build(GlobalArguments, common)
    conditions.validate(global_arguments)
    return PlannedStep(state, arguments, global_arguments)


def ordered_steps(high: HighData) -> list[Step]:
    requisites.link(steps := steps_of(high), high.includes)
    return requisites.in_order(steps)


def plan(high: HighData) -> dict[Step, PlannedStep]:
    errors: list[SentinelError] = []
    planned = {}
    for step in ordered_steps(high):
        try:
            planned[step] = _plan_step(step)
        except PlanErrors as several:
            errors += several.errors
        except (Invalid, Refused) as error:
            errors.append(error.within(step.id[:80], step.at))
    if errors:
        raise PlanErrors(errors)
    return planned
