"""Values as YAML or JSON text, spelled as Salt spells them, and back."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import jinja2
import yaml

from sentinel.core.config.yamlfile import parse_salt_yaml
from sentinel.model.errors import Invalid, Place, brief, suggest

FORMATS = ("json", "yaml")
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def plain(value: Any) -> Any:
    """A copy made only of built-in types, since the encoders know no others."""
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if value is None or isinstance(value, int | float | bytes):
        return value
    if hasattr(value, "__iter__"):
        return [plain(item) for item in value]
    return str(value)


def without_places(value: Any) -> Any:
    """Parsed YAML as ordinary mappings. An event's text stays marked."""
    if isinstance(value, dict):
        return {key: without_places(item) for key, item in value.items()}
    return list(map(without_places, value)) if isinstance(value, list) else value


def to_yaml(value: Any, **options: Any) -> str:
    text: str = yaml.dump(plain(value), Dumper=_DUMPER, **options)
    return text.removesuffix("\n").removesuffix("\n...")


def _require_known(name: str) -> str:
    if (known := name.lower()) not in FORMATS:
        raise Invalid(f"the format {brief(name)} is not supported", hint=suggest(known, FORMATS))
    return known


def serialise(format: str, value: Any, **options: Any) -> str:
    """Return text with no final line break. Options are those of `json.dumps` or `yaml.dump`."""
    try:
        if _require_known(format) == "json":
            return json.dumps(plain(value), **options)
        return to_yaml(value, **{"default_flow_style": None, **options})
    except TypeError as error:
        raise Invalid(f"cannot write {format}: {error}") from None


def deserialise(format: str, text: str, file: str = "text") -> Any:
    if _require_known(format) == "yaml":
        return without_places(parse_salt_yaml(text, file))
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise Invalid(f"not valid JSON: {error.msg}", at=Place(file, error.lineno)) from None
    except RecursionError:
        raise Invalid("the JSON is nested too deeply", at=Place(file)) from None


def _json_filter(value: Any, sort_keys: bool = True, indent: int | None = None) -> str:
    return json.dumps(plain(value), sort_keys=sort_keys, indent=indent, ensure_ascii=False)


def _yaml_filter(value: Any, flow_style: bool | None = True) -> str:
    # One line, so that it can stand at any indentation.
    return to_yaml(value, default_flow_style=flow_style, allow_unicode=True, width=1 << 30)


#: The filters that keep a value intact on its way through YAML.
SERIALISERS: dict[str, Callable[..., str]] = {
    "json": _json_filter,
    "tojson": _json_filter,
    "yaml": _yaml_filter,
    "yaml_encode": lambda value: (_json_filter if isinstance(value, str) else _yaml_filter)(value),
    "yaml_dquote": lambda value: _json_filter(str(value)),
    "yaml_squote": lambda value: "'" + str(value).replace("'", "''") + "'",
}
