"""Holds one job to the minion's policy, in all that it calls on the way."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from sentinel.core.config.settings import Paths
from sentinel.minion.path_restrictions import PathRestrictions
from sentinel.minion.policy import Policy, read_policy
from sentinel.model.errors import Invalid, Refused
from sentinel.model.jobs import EXIT_STATUS, Result
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import find_function
from sentinel.plugin.states import State


@lru_cache(maxsize=1)
def _read(path: Path, stamp: tuple[int, int, int]) -> Policy:
    return read_policy(path)


def _listed(value: Any) -> list[Any]:
    return [each for each in (value if isinstance(value, list) else [value]) if each]


class PolicyEnforcer:
    def __init__(self, paths: Paths) -> None:
        self._file = paths.config / "policy"
        self._has_refused = False
        self._policy: Policy | None = None
        self._fault = ""
        try:
            found = self._file.stat()
            self._policy = _read(self._file, (found.st_ino, found.st_size, found.st_ctime_ns))
        except Invalid as error:
            self._fault = str(error)
        except OSError as error:
            self._fault = f"{self._file}: {error.strerror}"
        self.restrictions = PathRestrictions(
            paths, self._policy.unreadable if self._policy else (), self._refuse
        )

    def _refuse(self, what: str) -> NoReturn:
        self._has_refused = True
        raise Refused(
            f"this minion's policy refuses {what}",
            hint=f"only root on the minion can change {self._file}",
        )

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not self._policy:
            self._refuse(f"everything until it is mended: {self._fault}")
        is_state = isinstance(function, State)
        if objection := self._policy.objection(function, args, kwargs):
            self._refuse(f"{'the state ' * is_state}{function.name}: {objection}")
        # These reach files or a shell by ways of their own, which the fenced host does not see.
        for _, parameter, value in function.pair(args, kwargs):
            match function.name, parameter.name:
                case ("forensics.collect", "paths") | ("file.grep", "path"):
                    for path in _listed(value):
                        self.restrictions.check_read(str(path), whole_tree=True)
                case "contain.quarantine_file", "path":
                    self.restrictions.check_change(str(value))
                case "ps.proc_info", "attrs" if not value or "environ" in str(value):
                    self._refuse("ps.proc_info: name attrs other than environ, which holds secrets")
                case _, "check_cmd":
                    for command in _listed(value):
                        self.permit(find_function("local", "cmd.run"), [command], {})

    def conclude(self, result: Result) -> Result:
        """A state run or a template turns a refusal into a failure of its own."""
        if self._has_refused and result.status != "ok":
            return Result(result.value, "refused", EXIT_STATUS["refused"])
        return result
