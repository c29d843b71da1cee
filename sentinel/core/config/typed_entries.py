"""Reads settings sections such as `forwarders`, in which each entry's `type` chooses a module."""

from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from sentinel.core.config.schema import build, lower_keys
from sentinel.core.config.yamlfile import Map, place_of
from sentinel.model.errors import Invalid, Place, brief, suggest, within
from sentinel.model.names import parse_name
from sentinel.plugin.registry import Group, load_module, module_names

Common = TypeVar("Common", bound=msgspec.Struct)
Made = TypeVar("Made")


class NoSettings(msgspec.Struct):
    pass


class TypedEntry(NamedTuple, Generic[Common]):
    """One checked entry: the module that implements its type, and its settings."""

    type: str
    module: ModuleType
    #: The settings that every type takes, and then those of the module's own `Settings`.
    common: Common
    settings: Any


def read_typed_entry(
    node: object, group: Group, common: type[Common], default: str = ""
) -> TypedEntry[Common]:
    if not isinstance(node, Map):
        raise Invalid("expected a name, with `type:` and its settings indented under it")
    options = lower_keys(node)
    kind = str(options.pop("type", default)).lower()
    if not (loaded := load_module(group, kind)):
        problem = f"there is no type {brief(kind)}" if kind else "type is missing"
        hint = suggest(kind, module_names(group))
        raise Invalid(problem, hint=hint, at=options.places.get("type", options.at))
    module = loaded[0]
    if not hasattr(getattr(module, "Settings", None), "__struct_fields__"):
        hint = "define it as a msgspec.Struct; docs/develop/plugins.md has an example"
        raise Invalid("this plug-in has no Settings", hint=hint, at=Place(str(module.__file__)))
    known = (*common.__struct_fields__, *module.Settings.__struct_encode_fields__)
    for key in options.keys() - known:
        raise Invalid(f"unknown key {brief(key)}", hint=suggest(key, known), at=options.places[key])
    shared = options.only_keys(options.keys() & common.__struct_fields__)
    specific = options.only_keys(key for key in options if key not in shared)
    return TypedEntry(kind, module, build(common, shared), build(module.Settings, specific))


def each_entry(
    section: str, entries: Mapping[str, Any], make: Callable[[str, Any], Made]
) -> Iterator[Made]:
    for name, node in entries.items():
        with within(f"{section}: {name[:80]}", place_of(entries, name)):
            yield make(parse_name(name), node)
