"""The `salt.*` states, which only an orchestration can hold, and their arguments."""

from sentinel.functions.states.global_arguments import COMMON, INVERSES, REQUISITES
from sentinel.model.errors import Invalid, Place, brief, suggest

#: The arguments that the orchestration itself acts on, in any state.
ENGINE_ARGUMENTS = (*REQUISITES, *INVERSES, "order", "failhard", "retry", "parallel")
#: The arguments that salt.state passes on to state.apply.
STATE_OPTIONS = ("pillar", "saltenv", "test", "exclude", "queue", "concurrent")
_REMOTE = ("tgt", "tgt_type", "expr_form", "timeout", "batch", "expect_minions", "fail_minions")

#: Each state's own arguments. One with none passes all it gets to the function that it names.
SALT_STATES: dict[str, tuple[str, ...]] = {
    "state": (*_REMOTE, "sls", "highstate", "allow_fail", *STATE_OPTIONS),
    "function": (*_REMOTE, "arg", "kwarg"),
    "wait_for_event": ("id_list", "event_id", "timeout"),
    "runner": (),
    "wheel": (),
}


def check_salt_state(function: str) -> None:
    if function not in SALT_STATES:
        raise Invalid(f"salt.{function} is not supported", hint=suggest(function, SALT_STATES))


def unsupported_in(function: str, argument: str, at: Place) -> Invalid | None:
    known = SALT_STATES[function]
    is_passed_on = not known and argument not in COMMON
    if is_passed_on or argument in (*ENGINE_ARGUMENTS, "name", "names", *known):
        return None
    message = f"salt.{function} does not support the argument {brief(argument)}"
    return Invalid(message, hint=suggest(argument, known), at=at)
