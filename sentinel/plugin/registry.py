"""Finds functions by name, importing a module only when it is asked for.

Built-in modules come first, then the configuration's `plugins/` folder, then entry points.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Literal

import sentinel
import sentinel.plugin.folder
from sentinel.model.errors import Invalid, Place, brief, explain, suggest
from sentinel.model.jobs import Client
from sentinel.plugin.containment import ContainmentAction
from sentinel.plugin.functions import Function
from sentinel.plugin.safety import Safety

Family = Client | Literal["state"]
Group = Literal[
    "modules", "states", "runners", "beacons", "forwarders", "tickets", "secrets", "proxies"
]
_GROUPS: dict[Family, Group] = {
    "local": "modules",
    "caller": "modules",
    "runner": "runners",
    "wheel": "runners",
    "state": "states",
}
_BUILT_IN = {
    "modules": "functions/modules",
    "runners": "master/runners",
    "states": "functions/states/library",
    "beacons": "beacons/library",
    "forwarders": "master/forwarders/sinks",
    "tickets": "master/tickets/backends",
    "secrets": "core/secrets/types",
    "proxies": "host/proxies/types",
}
WHEEL_MODULES = ("key",)


def use_folder(folder: Path) -> None:
    """Set the plug-ins folder. It is an import path, so it holds for the whole process."""
    sentinel.plugin.folder.__path__[:] = [str(folder)]
    declarations_of.cache_clear()


def _modules_in(folder: str) -> list[str]:
    try:
        names = sorted(name.removesuffix(".py") for name in os.listdir(folder))
    except OSError:
        return []
    return [name for name in names if name.isidentifier() and not name.startswith("_")]


@cache
def _built_in(group: Group) -> dict[str, str]:
    folder = _BUILT_IN[group]
    package = f"sentinel.{folder.replace('/', '.')}"
    return {name: f"{package}.{name}" for name in _modules_in(f"{sentinel.__path__[0]}/{folder}")}


def _from_folder(group: Group) -> dict[str, str]:
    names = _modules_in(f"{sentinel.plugin.folder.__path__[0]}/{group}")
    return {name: f"sentinel.plugin.folder.{group}.{name}" for name in names}


@cache
def _from_entry_points(group: Group) -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.module for point in entry_points(group=f"sentinel.{group}")}


def added_modules(group: Group) -> list[str]:
    return list({**_from_folder(group), **_from_entry_points(group)})


def module_names(group: Group) -> list[str]:
    return list(dict.fromkeys([*_built_in(group), *added_modules(group)]))


def has_module(group: Group, name: str) -> bool:
    return any(name in source(group) for source in (_built_in, _from_folder, _from_entry_points))


def load_module(group: Group, name: str) -> list[ModuleType]:
    """Import a module, and its submodules if it is a package. A missing one gives []."""
    for source in (_built_in, _from_folder, _from_entry_points):
        if path := source(group).get(name):
            package = _import(path)
            folders = getattr(package, "__path__", ())
            submodules = (part for folder in folders for part in _modules_in(folder))
            return [package, *(_import(f"{path}.{part}") for part in submodules)]
    return []


def _import(path: str) -> ModuleType:
    try:
        __import__(path)
    except Exception as error:
        frame, at = error.__traceback__, None
        while frame:
            if frame.tb_frame.f_globals.get("__name__") == path:
                at = Place(frame.tb_frame.f_code.co_filename, frame.tb_lineno)
            frame = frame.tb_next
        if isinstance(error, SyntaxError) and error.filename:
            at = Place(error.filename, error.lineno or 0)
        raise Invalid(f"the plug-in cannot be loaded: {explain(error)}", at=at) from None
    return sys.modules[path]


def _default_safety(modules: Sequence[ModuleType]) -> Safety:
    return getattr(modules[0], "DEFAULT_SAFETY", Safety()) if modules else Safety()


@cache
def _functions_in(name: str, *modules: ModuleType) -> dict[str, Function]:
    declarations_of.cache_clear()  # It may have been asked before this plug-in was installed.
    members = (
        member.within(name, _default_safety(modules))
        for module in modules
        for member in vars(module).values()
        if isinstance(member, Function) and member.run.__module__ == module.__name__
    )
    return {member.name: member for member in members}


@cache
def _built_in_functions(group: Group, name: str) -> dict[str, Function]:
    return _functions_in(name, *load_module(group, name))


def _functions_of(family: Family, name: str) -> dict[str, Function]:
    group = _GROUPS[family]
    if group == "runners" and (name in WHEEL_MODULES) != (family == "wheel"):
        return {}
    if name in _built_in(group):
        return _built_in_functions(group, name)
    return _functions_in(name, *modules) if (modules := load_module(group, name)) else {}


def all_functions(family: Family) -> Iterator[Function]:
    for name in module_names(_GROUPS[family]):
        yield from _functions_of(family, name).values()


def has_function(family: Family, name: str) -> bool:
    return name in _functions_of(family, name.partition(".")[0])


def find_function(family: Family, name: str) -> Function:
    module = name.partition(".")[0]
    siblings = _functions_of(family, module)
    if name in siblings:
        return siblings[name]
    noun = "function" if _GROUPS[family] == "modules" else f"{family} function"
    known = siblings or module_names(_GROUPS[family])
    hint = suggest((name if siblings else module)[:100], known)
    listing = "sys.state_doc" if family == "state" else "sys.doc"
    hint = hint or f"`sentinel call {listing}` lists them"
    raise Invalid(f"there is no {noun} {brief(name)}", hint=hint)


@lru_cache(maxsize=4096)
def declarations_of(name: str) -> tuple[list[Function], Safety]:
    """Return the function and the runner with this name, and their merged safety settings.

    Events, budgets and settings give a name without saying which of the two it is. Where a module
    lacks that name, its `DEFAULT_SAFETY` counts. A plug-in that cannot be loaded is skipped.
    """
    module = name.partition(".")[0]
    functions, safeties = [], [Safety()]
    for group in ("modules", "runners"):
        with suppress(Invalid):
            modules = load_module(group, module)
            function = _functions_in(module, *modules).get(name) if modules else None
            functions += [function] if function else []
            safeties.append(function.safety if function else _default_safety(modules))
    merged = (next(filter(None, values), values[0]) for values in zip(*safeties, strict=True))
    return functions, Safety._make(merged)


def safety_of(name: str) -> Safety:
    return declarations_of(name)[1]


def containment_actions() -> Iterator[type[ContainmentAction]]:
    """Yield the declared actions. A module is imported only when the caller gets that far."""
    for module in dict.fromkeys(["contain", *added_modules("modules"), *_built_in("modules")]):
        # One broken plug-in must not keep the leases of another from ending.
        with suppress(Invalid):
            functions = _functions_of("local", module).values()
            yield from (each.action for each in functions if each.action)


def find_action(kind: str) -> type[ContainmentAction] | None:
    return next((action for action in containment_actions() if action.kind == kind), None)
