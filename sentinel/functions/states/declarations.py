"""Reads SLS files and all that they include into declarations: Salt's high data."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from sentinel.core.config.yamlfile import Map, place_of
from sentinel.core.render.sls import MAX_INCLUDE_DEPTH, Sls, locate, not_found, render_sls
from sentinel.model.errors import Invalid, Place, brief, within
from sentinel.model.kinds import coerce
from sentinel.model.values import Data
from sentinel.plugin.context import Context

FIRST_ORDER = 10_000
_SHAPE = "write `ID:`, under it `module.function:`, and under that `- argument: value` lines"


class Origin(NamedTuple):
    """The SLS file that a declaration is in."""

    sls: str
    saltenv: str
    #: The files that led to it, nearest first.
    included_from: tuple[str, ...] = ()


class Declaration(msgspec.Struct):
    """One module's state under one id."""

    id: str
    module: str
    function: str | None
    arguments: Map
    origin: Origin
    at: Place
    #: Its list of arguments, as `state.show_sls` shows it.
    written: list[Any] = []


def _declarations(id: Any, body: Any, origin: Origin, at: Place) -> Iterator[Declaration]:
    if isinstance(body, str):
        (written := Map(at)).put(body, [], at)
        body = written
    if not isinstance(body, Map) or not body:
        raise Invalid(f"{brief(id)} names no state function", hint=_SHAPE, at=at)
    modules: set[str] = set()
    # Salt takes those that name their function in their list first.
    for key in sorted(body, key=lambda key: "." in str(key)):
        module, _, function = str(key).partition(".")
        if module in modules:
            hint = "give each its own id, and the same `name`"
            raise Invalid(f"{brief(id)} has two {module} states", hint=hint, at=body.places[key])
        modules.add(module)
        declared = Declaration(_id(id), module, function or None, Map(at), origin, body.places[key])
        _add_arguments(declared, body[key])
        declared.written = [*(body[key] or ()), *([function] if function else ())]
        yield declared


def _id(key: Any) -> str:
    return key if isinstance(key, str) else str(key)


def _add_arguments(declared: Declaration, items: Any) -> None:
    if not isinstance(items, list | None):
        problem = f"the arguments of {brief(declared.id)} are not a list"
        raise Invalid(problem, hint=_SHAPE, at=declared.at)
    for item in items or ():
        if isinstance(item, dict):
            for key, value in item.items():
                declared.arguments.put(_id(key), value, place_of(item, key) or declared.at)
        elif isinstance(item, str) and not declared.function:
            declared.function = item
        else:
            hint = "an argument is `- name: value`, with a space after the colon"
            raise Invalid(f"{brief(item)} is not an argument", hint=hint, at=declared.at)


class HighData:
    """All the declarations of one run, before `extend` and `exclude` are applied."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.by_id: dict[str, list[Declaration]] = {}
        self.extensions: list[Declaration] = []
        #: Each is {"id": ...} or {"sls": ...}.
        self.exclusions: list[Data] = []
        #: The SLS names that each file includes.
        self.includes: dict[str, list[str]] = {}
        self._places: dict[str, Place] = {}
        self._seen: set[tuple[str, str]] = set()
        self._orders = itertools.count(FIRST_ORDER)

    def load(
        self, name: str, saltenv: str, at: Place | None = None, parents: tuple[str, ...] = ()
    ) -> list[str]:
        """Read the files that `name` stands for, and return their names."""
        if not (found := locate(self._ctx.files, name, saltenv)):
            raise not_found(name, saltenv, at)
        if len(parents) > MAX_INCLUDE_DEPTH:
            raise Invalid(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep", at=at)
        for sls in found:
            if (saltenv, sls.path) not in self._seen:
                self._seen.add((saltenv, sls.path))
                self._read(sls, Origin(sls.name, saltenv, parents))
        return [sls.name for sls in found]

    def _read(self, sls: Sls, origin: Origin) -> None:
        tree = render_sls(self._ctx, sls)
        readers = {"include": self._include, "extend": self._extend, "exclude": self._exclude}
        for key, read_section in readers.items():
            if (section := tree.pop(key, None)) is not None:
                with within(at=tree.places[key]):
                    read_section(sls, section, origin, tree.places[key])
        for id, body in tree.items():
            self.add(id, body, origin, tree.places[id])

    def add(self, id: Any, body: Any, origin: Origin, at: Place) -> None:
        if first := self._places.get(_id(id)):
            hint = f"the first is at {first}; rename one, or use `extend`"
            raise Invalid(f"the id {brief(id)} is used twice", hint=hint, at=at)
        self._places[_id(id)] = at
        self.by_id[_id(id)] = declarations = list(_declarations(id, body, origin, at))
        for declared in declarations:
            if "order" not in declared.arguments:
                declared.arguments.put("order", order := next(self._orders), declared.at)
                declared.written.append({"order": order})

    def _include(self, sls: Sls, section: Any, origin: Origin, at: Place) -> None:
        for item in coerce(section, list[Any]):
            for saltenv, name in item.items() if isinstance(item, dict) else [(sls.saltenv, item)]:
                parents = (sls.name, *origin.included_from)
                names = self.load(sls.absolute(coerce(name, str)), saltenv, at, parents)
                self.includes.setdefault(sls.name, []).extend(names)

    def _extend(self, sls: Sls, section: Any, origin: Origin, at: Place) -> None:
        if not isinstance(section, Map):
            raise Invalid("extend takes ids, as the rest of the file does")
        for id, body in section.items():
            self.extensions += _declarations(id, body, origin, section.places[id])

    def _exclude(self, sls: Sls, section: Any, origin: Origin, at: Place) -> None:
        self.exclude(section)

    def exclude(self, items: Any) -> None:
        for item in coerce(items, list[Any]):
            exclusion = item if isinstance(item, dict) else {"sls": item}
            if list(exclusion) not in (["id"], ["sls"]):
                raise Invalid(f"exclude takes `id` or `sls`, not {brief(item)}")
            self.exclusions.append(exclusion)

    def view(self) -> Data:
        """Return the declarations in the shape of Salt's show_sls."""
        shown = {id: _view(declarations) for id, declarations in self.by_id.items()}
        extras = {
            "__extend__": [{each.id: _view([each])} for each in self.extensions],
            "__exclude__": self.exclusions,
        }
        return shown | {key: value for key, value in extras.items() if value}


def _view(declarations: list[Declaration]) -> Data:
    sls, saltenv, included_from = declarations[0].origin
    shown = {each.module: each.written for each in declarations}
    origin = {"__sls_included_from__": list(included_from)} if included_from else {}
    return {**shown, "__sls__": sls, "__env__": saltenv, **origin}
