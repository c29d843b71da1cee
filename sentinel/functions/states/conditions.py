"""Evaluates a state's conditions: `onlyif`, `unless`, `creates` and `check_cmd`."""

from typing import Any

from sentinel.core.guards import event_text as guards
from sentinel.core.render.serialisers import without_places
from sentinel.functions.states.global_arguments import GlobalArguments
from sentinel.model.errors import Refused
from sentinel.model.kinds import coerce
from sentinel.model.provenance import holds_event_text
from sentinel.model.values import Data, traverse
from sentinel.plugin.context import Context
from sentinel.plugin.registry import find_function

#: A command state's conditions run as its command does.
_INHERITED = ("cwd", "runas", "env", "shell", "timeout", "umask", "prepend_path")


def _as_call(condition: Any, options: Data) -> tuple[str, list[Any], Data]:
    if not isinstance(condition, dict):
        return "cmd.retcode", [coerce(condition, str)], options
    named = {key: without_places(value) for key, value in condition.items()}
    named.pop("get_return", None)
    if holds_event_text(function := named.pop("fun")):
        raise Refused("an event may not choose a function")
    args = coerce(named.pop("args", []), list[Any])
    return str(function), args, {**named.pop("kwargs", {}), **named}


def validate(common: GlobalArguments) -> None:
    for condition in (*common.onlyif, *common.unless, *common.check_cmd):
        name, args, kwargs = _as_call(condition, {})
        function = find_function("local", name)
        function.bind(*guards.guard_call(function, args, kwargs))


def _is_true(ctx: Context, condition: Any, arguments: Data) -> bool:
    accepted = find_function("local", "cmd.retcode").parameters
    options = {key: arguments[key] for key in _INHERITED if key in accepted and arguments.get(key)}
    if "cwd" in options and not ctx.host.exists(options["cwd"]):
        del options["cwd"]  # An earlier state may be going to make it.
    name, args, kwargs = _as_call(condition, options)
    value = ctx.call(name, *args, **kwargs)
    if not isinstance(condition, dict):
        return bool(value == 0)
    return bool(traverse(value, condition["get_return"]) if "get_return" in condition else value)


def reason_to_skip(ctx: Context, common: GlobalArguments, arguments: Data) -> str | None:
    """Say why the state should not run, if so. `arguments` are a command state's, or empty."""
    if not all(_is_true(ctx, condition, arguments) for condition in common.onlyif):
        return "onlyif condition is false"
    if common.unless and all(_is_true(ctx, condition, arguments) for condition in common.unless):
        return "unless condition is true"
    if common.creates and all(map(ctx.host.exists, common.creates)):
        return f"{', '.join(common.creates)} exists"
    return None


def failed_check(ctx: Context, common: GlobalArguments, arguments: Data) -> str | None:
    return next((each for each in common.check_cmd if not _is_true(ctx, each, arguments)), None)
