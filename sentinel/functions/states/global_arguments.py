"""The arguments that every state takes, and that the engine acts on."""

from typing import Annotated, Any

import msgspec

from sentinel.core.config.schema import build
from sentinel.model.compliance import Control
from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import AbsolutePath, Kind, between, coerce
from sentinel.model.values import normalise

_WITH_ANY_FORM = ("require", "watch", "onchanges", "onfail")
_OTHERS = ("prereq", "listen", "use")
REQUISITES = (*_WITH_ANY_FORM, *(f"{name}_any" for name in _WITH_ANY_FORM), "onfail_all", *_OTHERS)
INVERSES = tuple(f"{name}_in" for name in (*_WITH_ANY_FORM, *_OTHERS))


class Retry(msgspec.Struct, kw_only=True):
    attempts: Annotated[int, between(1, 10_000)] = 2
    until: bool = True
    interval: float = 30
    splay: float = 0


def _parse_retry(value: Any) -> Retry | None:
    if isinstance(value, dict):
        return build(Retry, value)
    return Retry() if coerce(value, bool) else None


def _parse_order(value: Any) -> Any:
    if value in ("first", "last") or isinstance(value, int | float):
        return value
    raise Invalid(f"expected a number, first or last, got {brief(value)}")


def _parse_conditions(value: Any) -> list[Any]:
    conditions: list[Any] = coerce(value, list[Any])
    for condition in conditions:
        if isinstance(condition, dict) and "fun" not in condition:
            hint = "put quotes round a command that holds a colon"
            raise Invalid(f"{brief(condition)} is neither a command nor has `fun`", hint=hint)
    return conditions


Conditions = Annotated[list[Any], Kind("commands or functions", _parse_conditions)]


def _parse_control(value: Any) -> Control:
    try:
        return msgspec.convert(normalise(value), Control)
    except msgspec.ValidationError as error:
        raise Invalid(str(error), hint="give a title, and perhaps a list under covers") from None


class GlobalArguments(msgspec.Struct, kw_only=True):
    """The arguments that any state may have, apart from the requisites."""

    control: Annotated[Any, Kind("a title and what it covers", _parse_control)] = None
    order: Annotated[Any, Kind("order", _parse_order)] = "last"
    failhard: bool | None = None
    retry: Annotated[Any, Kind("true or a mapping", _parse_retry)] = None
    onlyif: Conditions = []
    unless: Conditions = []
    creates: list[AbsolutePath] = []
    check_cmd: list[str] = []
    fire_event: Any = None
    saltenv: str | None = None
    reload_grains: bool = False
    reload_pillar: bool = False
    #: It has no effect, since functions look at the host again at each call.
    reload_modules: bool = False


#: Every argument that is not the state function's own.
COMMON = frozenset((*GlobalArguments.__struct_fields__, *REQUISITES, *INVERSES, "names"))
