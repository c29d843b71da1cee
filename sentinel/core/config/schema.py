"""Builds typed settings from parsed YAML, with errors that name the file, line and key."""

import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from sentinel.core.config.yamlfile import Map, place_of, read_text
from sentinel.model.errors import Invalid, Place, brief, suggest
from sentinel.model.kinds import coerce, kind_of, without_none

Settings = TypeVar("Settings", bound=msgspec.Struct)


@cache
def _fields_of(cls: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(cls)}


def build(cls: type[Settings], node: object, at: Place | None = None) -> Settings:
    """Make a `cls` from a mapping. Keys match in any case; one with no value takes its default."""
    at = place_of(node) or at
    if not isinstance(node, dict):
        raise Invalid(f"expected `key: value` lines, got {brief(node)}", at=at)
    fields = _fields_of(cls)
    values: dict[str, Any] = {}
    for key, value in node.items():
        name, key_at = key.lower(), place_of(node, key) or at
        if name not in fields:
            raise Invalid(f"unknown key {brief(key)}", hint=suggest(name, fields), at=key_at)
        if name in values:
            raise Invalid(f"{name} is given twice", at=key_at)
        if value is None:
            continue
        annotation = without_none(fields[name].type)
        try:
            plain = resolve_indirect(value) if kind_of(annotation).is_indirect else value
            is_struct = isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)
            values[name] = build(annotation, plain) if is_struct else coerce(plain, annotation)
        except Invalid as error:
            raise error.within(name, key_at) from None
    for name, field in fields.items():
        if field.required and name not in values:
            raise Invalid(f"{name} is missing", at=at)
    try:
        return cls(**{fields[name].name: value for name, value in values.items()})
    except Invalid as error:
        raise error.within(at=at) from None


def as_one_mapping(node: object, at: Place | None = None) -> Map:
    """One mapping from either a mapping or Salt's list of one-key mappings."""
    result = Map(at or place_of(node) or Place(""))
    for part in node if isinstance(node, list) else [] if node is None else [node]:
        if not isinstance(part, dict):
            raise Invalid(f"expected `key: value`, got {brief(part)}", at=at)
        for key, value in part.items():
            if key in result:
                raise Invalid(f"{key!r} is given twice", at=place_of(part, key) or at)
            result.put(key, value, place_of(part, key) or result.at)
    return result


def lower_keys(node: Map) -> Map:
    result = Map(node.at)
    for key, value in node.items():
        if key.lower() in result:
            raise Invalid(f"{key.lower()} is given twice", at=node.places[key])
        result.put(key.lower(), value, node.places[key])
    return result


#: Reads `{secret: NAME}`. `SecretBackends.resolving_secrets` sets it, since this module may not
#: import that one.
SECRET_READER: ContextVar[Callable[[str], str]] = ContextVar("secret reader")


def resolve_indirect(value: Any) -> Any:
    """Read a value that is given as `{file: PATH}`, `{env: NAME}` or `{secret: NAME}`."""
    match value:
        case list():
            return list(map(resolve_indirect, value))
        case {"file": path, **rest} if not rest:
            return read_text(Path(str(path))).strip()
        case {"secret": name, **rest} if not rest:
            if not (read := SECRET_READER.get(None)):
                raise Invalid("this cannot come from a back end", hint="use {file: PATH}")
            return read(name)
        case {"env": name, **rest} if not rest:
            if not (secret := os.environ.get(str(name))):
                raise Invalid(f"the environment variable {name} is not set")
            return secret
        case dict():
            raise Invalid("expected text, {file: PATH}, {env: NAME} or {secret: NAME}")
    return value


def secrets_in(settings: msgspec.Struct) -> Iterator[str]:
    """The values of the settings that are declared secret, also in nested structs."""
    for field in _fields_of(type(settings)).values():
        if isinstance(value := getattr(settings, field.name), msgspec.Struct):
            yield from secrets_in(value)
        elif value and kind_of(field.type).is_secret:
            yield from [value] if isinstance(value, str) else value
