"""Salt's `publisher_acl` and `publisher_acl_blacklist`. Each user's entry becomes a role."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from sentinel.control.access.roles import Call, Permit, Role
from sentinel.core.config.schema import build
from sentinel.core.config.settings import MasterSettings
from sentinel.core.config.yamlfile import place_of
from sentinel.core.regexes.regex import InvalidRegex, Regex, cached_regex
from sentinel.core.targeting.matching import compile_target
from sentinel.model.errors import Invalid, brief, within

#: A role's name is this and the entry's user pattern. No role in `roles` can have such a name.
PREFIX = "publisher_acl:"
_ON_MASTER = {"runner": "runner", "runners": "runner", "wheel": "wheel", "wheels": "wheel"}


class Blacklist(msgspec.Struct, kw_only=True):
    users: list[str] = []
    modules: list[str] = []

    def has_user(self, name: str) -> bool:
        return any(matches(each, name) for each in self.users)

    def has_function(self, name: str) -> bool:
        return any(matches(each, name) or each == name.partition(".")[0] for each in self.modules)


class _Arguments(msgspec.Struct, kw_only=True):
    args: list[str | None] = []
    kwargs: dict[str, str | None] = {}


def matches(pattern: str, name: str) -> bool:
    """Whether the name matches as a glob, or wholly as a regular expression."""
    try:
        return fnmatchcase(name, pattern) or bool(cached_regex(pattern).fullmatch(name))
    except InvalidRegex:
        return False


def _compile_pattern(pattern: object) -> Regex:
    try:
        return cached_regex(".*" if pattern in (None, "*") else str(pattern))
    except InvalidRegex as error:
        raise Invalid(f"{brief(pattern)} is not a regular expression: {error.cause}") from None


def _permit(entry: Any, client: str | None, module: str, minions: str | None) -> Permit:
    """With no `client`, the entry is for a runner or a wheel function."""
    if isinstance(entry, dict) and len(entry) == 1:
        ((entry, node),) = entry.items()
        limits = build(_Arguments, node)
    elif isinstance(entry, str):
        limits = _Arguments()
    else:
        raise Invalid(f"{brief(entry)} is not a function, or one with `args` and `kwargs`")
    name, positional = _compile_pattern(entry), list(map(_compile_pattern, limits.args))
    named = {key: _compile_pattern(value) for key, value in limits.kwargs.items()}

    def objection(call: Call) -> str | None:
        is_same_client = call.client == client if client else call.client in ("runner", "wheel")
        function = call.function.name
        if not is_same_client or not function.startswith(module):
            return None
        if not name.fullmatch(function.removeprefix(module)):
            return None
        arguments: dict[int | str, Any] = dict([*enumerate(call.args), *call.kwargs.items()])
        for key, pattern in (*enumerate(positional), *named.items()):
            if key not in arguments or not pattern.fullmatch(str(arguments[key])):
                which = f"argument {key + 1}" if isinstance(key, int) else key
                return f"its {which} must match {pattern.pattern}"
        return ""

    return Permit(objection, minions)


def _permits(entries: Any, settings: MasterSettings) -> Iterator[Permit]:
    for entry in entries if isinstance(entries, list) else [entries]:
        if isinstance(entry, str):
            entry = {entry: ".*"} if entry.startswith("@") else {"*": entry}  # noqa: PLW2901
        if not isinstance(entry, dict):
            raise Invalid(f"{brief(entry)} is not a function, or a target with functions")
        for target, functions in entry.items():
            scope: tuple[str | None, str, str | None]
            if not target.startswith("@"):
                compile_target(target, "compound", lambda: settings.nodegroups)
                scope = ("local", "", None if target == "*" else target)
            elif target[1:] in _ON_MASTER:
                scope = (_ON_MASTER[target[1:]], "", None)
            else:
                scope = (None, f"{target[1:]}.", None)
            for function in functions if isinstance(functions, list) else [functions]:
                if function is not None:
                    yield _permit(function, *scope)


def read_acl(settings: MasterSettings) -> dict[str, Role]:
    roles = {}
    for users, entries in settings.publisher_acl.items():
        try:
            roles[PREFIX + users] = Role((), list(_permits(entries or [], settings)))
        except Invalid as error:
            at = place_of(settings.publisher_acl, users)
            raise error.within(f"publisher_acl: {users[:80]}", at) from None
    return roles


def read_blacklist(settings: MasterSettings) -> Blacklist:
    with within("publisher_acl_blacklist"):
        return build(Blacklist, settings.publisher_acl_blacklist)
