"""A playbook's typed inputs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import msgspec

from sentinel.core.config.arguments import parse_value
from sentinel.core.config.schema import build
from sentinel.core.config.yamlfile import Map
from sentinel.model.errors import Invalid, brief, suggest, within
from sentinel.model.kinds import AbsolutePath, Duration, Kind, Name, coerce
from sentinel.model.network import format_network, parse_network
from sentinel.model.values import Data, normalise


def _parse_structured(annotation: Any, value: Any) -> Any:
    """On the command line, a list or a mapping is YAML in brackets."""
    is_bracketed = isinstance(value, str) and value.startswith(("[", "{"))
    return coerce(parse_value(value) if is_bracketed else value, annotation)


def _coercer(annotation: Any) -> Callable[[Any], Any]:
    return lambda value: coerce(value, annotation)


_TYPES: dict[str, Callable[[Any], Any]] = {
    "text": _coercer(str),
    "int": _coercer(int),
    "number": _coercer(float),
    "bool": _coercer(bool),
    "duration": _coercer(Duration),
    "path": _coercer(AbsolutePath),
    "minion": _coercer(Name),
    "target": _coercer(str),
    "address": lambda value: format_network(parse_network(value)),
    "list": partial(_parse_structured, list[Any]),
    "map": partial(_parse_structured, Data),
}


def _parse_type(value: object) -> str:
    if (name := str(value).lower()) not in _TYPES:
        raise Invalid(f"there is no type {brief(value)}", hint=suggest(name, _TYPES))
    return name


class Input(msgspec.Struct, kw_only=True):
    """One entry of a playbook's `inputs`."""

    type: Annotated[str, Kind("type", _parse_type)] = "text"
    description: str = ""
    default: Any = None
    optional: bool = False
    choices: list[Any] = []

    def __post_init__(self) -> None:
        self.choices = list(map(_TYPES[self.type], self.choices))
        if self.default is not None:
            self.default = self.convert(self.default)

    @property
    def required(self) -> bool:
        return self.default is None and not self.optional

    def convert(self, value: Any) -> Any:
        converted = normalise(_TYPES[self.type](value))
        if self.choices and converted not in self.choices:
            hint = suggest(str(converted), map(str, self.choices))
            raise Invalid(f"{brief(value)} is not a choice here", hint=hint)
        return converted


def read_inputs(section: Any) -> dict[str, Input]:
    if not isinstance(section, Map):
        raise Invalid("expected `NAME: TYPE` lines")
    inputs = {}
    for name, node in section.items():
        at = section.places[name]
        if not name.isidentifier() or name == "name":
            hint = "use letters, digits and underscores; `name` is the playbook's own"
            raise Invalid(f"an input cannot be called {brief(name)}", hint=hint, at=at)
        with within(name, at):
            inputs[name] = build(Input, node if isinstance(node, dict) else {"type": node}, at)
    return inputs


def check_names(declared: Mapping[str, Input], given: Mapping[str, Any]) -> None:
    for name in given.keys() - declared:
        raise Invalid(f"there is no input {brief(name)}", hint=suggest(name, declared))
    for name, each in declared.items():
        if each.required and given.get(name) is None:
            raise Invalid(f"the input {name} is missing", hint=f"add {name}={each.type.upper()}")


def bind_inputs(declared: Mapping[str, Input], given: Data) -> Data:
    check_names(declared, given)
    values = {}
    for name, each in declared.items():
        with within(f"the input {name}"):
            values[name] = each.default if given.get(name) is None else each.convert(given[name])
    return values
