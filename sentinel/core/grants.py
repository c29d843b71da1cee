"""Permission to call certain functions, optionally limited by argument. For roles and policies."""

import os
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sentinel.core.config.yamlfile import place_of
from sentinel.core.regexes.regex import cached_regex
from sentinel.core.targeting import is_glob
from sentinel.model.errors import Invalid, brief, suggest
from sentinel.model.kinds import kind_of
from sentinel.model.values import to_bytes
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import Family, all_functions, find_function

_PLAIN_WORD = r"[A-Za-z0-9_@%+:,./][A-Za-z0-9_@%+=:,./-]*"


class Grant(NamedTuple):
    """Allows the functions that match a glob."""

    functions: str
    #: The allowed values of each argument, as globs. None allows any arguments.
    arguments: dict[str, list[str]] | None

    def objection(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        here: bool = False,
    ) -> str:
        """Why the arguments are not allowed, or "" if they are.

        If the function runs on this host (`here`), a path must also fit with its links resolved.
        """
        if self.arguments is None:
            return ""
        given = set()
        for key, parameter, value in function.pair(args, kwargs):
            given.add(name := key if isinstance(key, str) else parameter.name)
            if name not in self.arguments:
                return f"it may not be given {name}"
            use = kind_of(parameter.annotation).use
            if not _matches(value, self.arguments[name], use if here or use != "path" else "data"):
                return f"its {name} may not be {brief(value)}"
        # A listed argument must be given, since its default may allow more than any listed value.
        missing = [n for n, globs in self.arguments.items() if n not in given and "*" not in globs]
        return f"it must be given {missing[0]}" if missing else ""


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) or value is None else str(value)


def _matches(value: Any, globs: list[str], use: str) -> bool:
    if "*" in globs:
        return True
    if isinstance(value, list):
        return bool(value) and all(_matches(item, globs, use) for item in value)
    if isinstance(value, dict) or "\0" in (text := _as_text(value)):
        return False
    if use == "path" and text.startswith("/"):
        real = os.path.realpath(os.fsdecode(to_bytes(text)))
        if not any(fnmatchcase(real, glob) for glob in globs):
            return False
    if ".." in re.split(r"[/\s]", text):
        return text in globs
    if use == "shell":
        # In a command, a star matches one word. Otherwise it would allow a further command.
        patterns = (_PLAIN_WORD.join(map(re.escape, glob.split("*"))) for glob in globs)
        return any(cached_regex(pattern).fullmatch(text) for pattern in patterns)
    return any(fnmatchcase(text, glob) for glob in globs)


def require_known(glob: str, *families: Family) -> None:
    module = glob.partition(".")[0]
    if not is_glob(glob):
        errors = []
        for family in families:
            try:
                find_function(family, glob)
                return
            except Invalid as error:
                errors.append(error)
        raise errors[0]
    if not is_glob(module):
        known = (function.name for family in families for function in all_functions(family))
        if not any(fnmatchcase(name, glob) for name in known):
            raise Invalid(f"{brief(glob)} matches no function")


def parse_grant(entry: Any, family: Family) -> Grant:
    if isinstance(entry, str):
        require_known(entry, family)
        return Grant(entry, None)
    if not (
        isinstance(entry, dict)
        and len(entry) == 1
        and all(isinstance(v, dict) for v in entry.values())
    ):
        hint = "write `- service.status`, or `- service.restart: {name: [nginx]}`"
        raise Invalid(f"{brief(entry)} is not a function, or one with its arguments", hint=hint)
    ((name, given),) = entry.items()
    function, arguments = find_function(family, name), {}
    for key, value in given.items():
        at, values = place_of(given, key), value if isinstance(value, list) else [value]
        if key not in function.parameters and not function.by_name(key):
            hint = suggest(key, function.parameters) or "take it out"
            raise Invalid(f"{name} has no argument {brief(key)}", hint=hint, at=at)
        if not values or any(isinstance(each, dict | list) for each in values):
            raise Invalid(f"{name}: {key}: give a value, a glob, or a list of them", at=at)
        arguments[key] = list(map(_as_text, values))
    return Grant(name, arguments)
