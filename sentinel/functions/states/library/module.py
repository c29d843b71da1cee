"""States that call execution functions."""

from functools import partial
from typing import Any

from sentinel.core.guards.event_text import guard_call
from sentinel.model.errors import Invalid, Refused
from sentinel.model.kinds import FunctionName, coerce
from sentinel.model.provenance import holds_event_text
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.registry import find_function
from sentinel.plugin.safety import ANY_PROXY, Safety
from sentinel.plugin.states import Change, Changes, Failed, state

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY)

#: A state cannot pass these on under their own names.
_PREFIXED = ("m_name", "m_names", "m_fun", "m_state", "m_saltenv")


def _listed_arguments(spec: Any) -> tuple[list[Any], Data]:
    """Split a list of arguments: mappings hold named ones, and anything else is positional."""
    items = spec if isinstance(spec, list) else [] if spec is None else [spec]
    named = {key: value for item in items if isinstance(item, dict) for key, value in item.items()}
    return [item for item in items if not isinstance(item, dict)], named


def _flat_arguments(function: str, spec: Data) -> tuple[list[Any], Data]:
    named = {key[2:] if key in _PREFIXED else key: value for key, value in spec.items()}
    named.update(coerce(named.pop("kwargs", {}), dict[str, Any]))
    parameters = find_function("local", function).parameters.values()
    varargs = next((one.name for one in parameters if one.kind is one.VAR_POSITIONAL), None)
    if varargs not in named:
        return [], named
    leading = [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]
    positional = [named.pop(name) for name in leading if name in named]
    return positional + coerce(named.pop(varargs), list[Any]), named


def _has_failed(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("result") is False or bool(value.get("retcode"))
    return value is False


def _call(ctx: Context, function: str, key: str, args: list[Any], kwargs: Data) -> Data:
    shown = {key: ctx.call(function, *args, **kwargs)}
    if _has_failed(shown[key]):
        raise Failed("it reported a failure", shown)
    return shown


@state(example="module.run test.echo text=hello", watches=True)
def run(ctx: Context, /, name: FunctionName, **arguments: Any) -> Changes:
    """Call functions. It fails if one returns false, a false `result` or a non-zero `retcode`.

    Either each key is a function, with a list of its arguments; or `name` is the function and the
    keys are its arguments, with `m_name` for its own `name`.
    """
    if holds_event_text(list(arguments)):
        raise Refused("an event may not choose a function or an argument's name")
    if not (functions := [key for key in arguments if "." in key]):
        calls = [(name, "ret", *_flat_arguments(name, arguments))]
    elif others := [key for key in arguments if key not in functions]:
        raise Invalid(f"{others[0]} is not a function", hint="indent it below the function's name")
    else:
        # A function that is called twice gets a label: `test.echo:second`.
        calls = [(k.partition(":")[0], k, *_listed_arguments(arguments[k])) for k in functions]
    for function, key, args, kwargs in calls:
        found = find_function("local", function)
        found.bind(*guard_call(found, args, kwargs))
        apply = partial(_call, ctx, function, key, args, kwargs)
        yield Change(f"call {function}", {key: None}, apply)


wait = run.waiting_form("wait", example="module.wait service.restart m_name=ssh")
