"""Annotations such as `Duration` that parse and check settings and function arguments."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from sentinel.model.errors import Invalid, brief, suggest
from sentinel.model.names import parse_name
from sentinel.model.units import parse_duration, parse_size

#: What text is used as, which decides how much of it an event may supply.
Use = Literal["data", "shell", "path", "pattern", "network", "environment", "device", "fixed"]


class Kind(NamedTuple):
    """The metadata of such an annotation: its name in the manual, its parser, and its use."""

    name: str
    parse: Callable[[Any], Any] | None = None
    use: Use = "data"
    #: In settings, the value may be given as `{file: PATH}`, `{env: NAME}` or `{secret: NAME}`.
    is_indirect: bool = False
    #: The setting's value is masked in everything that is sent to another system.
    is_secret: bool = False


def between(low: int, high: int) -> Kind:
    def parse(value: object) -> int:
        number: int = coerce(value, int)
        if not low <= number <= high:
            raise Invalid(f"{number} is not between {low} and {high}")
        return number

    return Kind(f"{low} to {high}", parse)


def _parse_absolute(value: object) -> str:
    if not isinstance(value, str) or not value.startswith("/"):
        raise Invalid(f"{brief(value)} is not an absolute path", hint="start it with /")
    if "\0" in value:
        raise Invalid(f"{brief(value)} holds a NUL, which no path can")
    return value


Duration = Annotated[float, Kind("duration", parse_duration)]
Size = Annotated[int, Kind("size", parse_size)]
Name = Annotated[str, Kind("name", parse_name)]
Port = Annotated[int, between(1, 65535)]
PrefixLength = Annotated[int, between(32, 128)]
AbsolutePath = Annotated[str, Kind("absolute path", _parse_absolute, "path")]
#: A setting that is secret, such as a password.
Credential = Annotated[str, Kind("credential", is_indirect=True, is_secret=True)]
#: A URL in the settings. It can be kept outside them as a credential can, but is not masked.
ServiceUrl = Annotated[str, Kind("URL", is_indirect=True)]
ShellCommand = Annotated[str, Kind("shell command", use="shell")]
FunctionName = Annotated[str, Kind("function", use="fixed")]
Pattern = Annotated[str, Kind("glob", use="pattern")]

_NAMES: dict[Any, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a mapping",
    list: "a list",
}


def without_none(annotation: Any) -> Any:
    """The annotation without its `| None`."""
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = (option for option in get_args(annotation) if option is not NoneType)
    return annotation


def kind_of(annotation: Any) -> Kind:
    annotation = without_none(annotation)
    if get_origin(annotation) is Annotated:
        kind: Kind = get_args(annotation)[1]
        return kind
    if get_origin(annotation) is Literal:
        return Kind(" or ".join(get_args(annotation)))
    if get_origin(annotation) is list:
        return kind_of(get_args(annotation)[0])._replace(name="a list", parse=None)
    return Kind(_NAMES.get(get_origin(annotation) or annotation, "anything"))


def is_text(annotation: Any) -> bool:
    annotation = without_none(annotation)
    return (get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation) is str


def coerce(value: Any, annotation: Any) -> Any:
    """`value` as the annotation asks for it, or an error that says what was expected."""
    if annotation is Any or (annotation is str and isinstance(value, str)):
        return value
    required = without_none(annotation)
    if value is None and required is not annotation:
        return value
    origin, arguments = get_origin(required), get_args(required)
    if origin is Annotated:
        parse = arguments[1].parse
        return parse(value) if parse else coerce(value, arguments[0])
    if origin is Literal:
        if (word := str(value).lower()) not in arguments:
            raise Invalid(f"{brief(value)} is not a choice here", hint=suggest(word, arguments))
        return word
    if origin is list:
        items = value if isinstance(value, list) else [value]
        return [coerce(item, arguments[0]) for item in items]
    if origin is dict and isinstance(value, dict):
        return {key: coerce(item, arguments[1]) for key, item in value.items()}
    return _coerce_scalar(value, origin or required)


def _coerce_scalar(value: Any, expected_type: type) -> Any:
    if expected_type is str and isinstance(value, str):
        return value
    if expected_type is str and isinstance(value, int | float):
        return str(value).lower()
    if expected_type is bool and str(value).lower() in ("true", "false"):
        return str(value).lower() == "true"
    if expected_type in (int, float) and isinstance(value, int | float | str):
        try:
            return expected_type(str(value))
        except ValueError:
            pass
    shown = "nothing" if value is None else brief(value)
    raise Invalid(f"expected {_NAMES[expected_type]}, got {shown}")
