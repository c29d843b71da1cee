"""The `policy` file: what the master may have this minion do, and its enforcement on a job."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

import msgspec

from sentinel.core.config.schema import build, lower_keys
from sentinel.core.config.settings import Paths
from sentinel.core.config.yamlfile import place_of, read_mapping
from sentinel.core.grants import Grant, parse_grant, require_known
from sentinel.minion.path_restrictions import PathRestrictions
from sentinel.model.errors import Invalid, Place, Refused, within
from sentinel.model.jobs import EXIT_STATUS, Result
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import Family, find_function
from sentinel.plugin.states import State

_RESPOND_ONLY_SECRETS = (
    *("/etc/shadow*", "/etc/gshadow*", "/etc/ssh/ssh_host_*_key", "/etc/ssl/private"),
    *("/root/.ssh/id_*", "/home/*/.ssh/id_*"),
)


class _Fields(msgspec.Struct, kw_only=True):
    profile: Literal["none", "respond-only"] = "none"
    allow: list[Any] = []
    states: list[Any] = []
    deny: list[str] = []
    unreadable: list[AbsolutePath] = []


class Policy(NamedTuple):
    """A parsed `policy` file."""

    is_respond_only: bool
    functions: list[Grant]
    states: list[Grant]
    denied: list[str]
    unreadable: list[str]

    def objection(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """Say why the policy forbids a call. The text is empty if it allows it."""
        name, is_state = function.name, isinstance(function, State)
        if any(fnmatchcase(name, glob) for glob in self.denied):
            return "it is listed under deny"
        safety = function.safety
        if safety.policy_objection and (
            reason := safety.policy_objection(function.by_parameter(args, kwargs))
        ):
            return reason
        only_by_name = safety.policy == "by name"
        is_response = function.effect != "changes" and not only_by_name
        # Whatever such a function goes on to call is checked separately.
        if safety.policy == "always" or (self.is_respond_only and is_response):
            return ""
        objections = [
            grant.objection(function, args, kwargs, here=True)
            for grant in (self.states if is_state else self.functions)
            if grant.functions == name or (fnmatchcase(name, grant.functions) and not only_by_name)
        ]
        if objections:
            return objections[0] if all(objections) else ""
        unlisted = f"it is not listed under {'states' if is_state else 'allow'}"
        return f"the profile is respond-only, and {unlisted}" if self.is_respond_only else unlisted


def read_policy(path: Path) -> Policy:
    node = lower_keys(read_mapping(path))
    fields = build(_Fields, node, Place(str(path), 1))

    def grants(key: str, entries: list[Any], family: Family) -> list[Grant]:
        parsed = []
        for entry in entries:
            with within(key, place_of(entry) or place_of(node, key)):
                parsed.append(parse_grant(entry, family))
        return parsed

    with within("deny", place_of(node, "deny")):
        for glob in fields.deny:
            require_known(glob, "local", "state")
    is_respond_only = fields.profile == "respond-only"
    functions = grants("allow", fields.allow, "local")
    states = grants("states", fields.states, "state")
    unreadable = [*fields.unreadable, *(_RESPOND_ONLY_SECRETS if is_respond_only else ())]
    return Policy(is_respond_only, functions, states, fields.deny, unreadable)


def policy_errors(folder: Path) -> list[Invalid]:
    try:
        if os.path.lexists(folder / "policy"):
            read_policy(folder / "policy")
    except Invalid as error:
        return [error]
    return []


@lru_cache(maxsize=1)
def _read_cached(path: Path, stamp: tuple[int, int, int]) -> Policy:
    return read_policy(path)


class PolicyEnforcer:
    """Checks one job's calls. If the policy file cannot be read, it refuses them all."""

    def __init__(self, paths: Paths) -> None:
        self._file = paths.config / "policy"
        self._has_refused = False
        self._policy: Policy | None = None
        self._load_error = ""
        try:
            stat = self._file.stat()
            self._policy = _read_cached(self._file, (stat.st_ino, stat.st_size, stat.st_ctime_ns))
        except Invalid as error:
            self._load_error = str(error)
        except OSError as error:
            self._load_error = f"{self._file}: {error.strerror}"
        unreadable = self._policy.unreadable if self._policy else ()
        self.restrictions = PathRestrictions(paths, unreadable, self._refuse)

    def _refuse(self, what: str) -> NoReturn:
        self._has_refused = True
        hint = f"only root on the minion can change {self._file}"
        raise Refused(f"this minion's policy refuses {what}", hint=hint)

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not self._policy:
            self._refuse(f"everything until it is corrected: {self._load_error}")
        if objection := self._policy.objection(function, args, kwargs):
            self._refuse(f"{function.label}: {objection}")
        # These reach files or a shell without going through the restricted host.
        for _, parameter, value in function.pair(args, kwargs):
            for each in filter(None, value if isinstance(value, list) else [value]):
                if parameter.name in function.safety.reads_paths:
                    self.restrictions.check_read(str(each), whole_tree=True)
                if parameter.name in function.safety.changes_paths:
                    self.restrictions.check_change(str(each))
                if parameter.name == "check_cmd":
                    self.permit(find_function("local", "cmd.run"), [each], {})

    def conclude(self, result: Result) -> Result:
        """Report a refusal as `refused`, even if a state run or a template made it a failure."""
        if self._has_refused and result.status != "ok":
            return Result(result.value, "refused", EXIT_STATUS["refused"])
        return result
