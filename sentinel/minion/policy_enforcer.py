"""Enforces the minion's policy on one job, and on every function that the job calls."""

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


@lru_cache(maxsize=1)
def _read(path: Path, stamp: tuple[int, int, int]) -> Policy:
    return read_policy(path)


def _listed(value: Any) -> list[Any]:
    return [each for each in (value if isinstance(value, list) else [value]) if each]


class PolicyEnforcer:
    """Checks one job's calls. If the policy file cannot be read, it refuses them all."""

    def __init__(self, paths: Paths) -> None:
        self._file = paths.config / "policy"
        self._has_refused = False
        self._policy: Policy | None = None
        self._load_error = ""
        try:
            found = self._file.stat()
            self._policy = _read(self._file, (found.st_ino, found.st_size, found.st_ctime_ns))
        except Invalid as error:
            self._load_error = str(error)
        except OSError as error:
            self._load_error = f"{self._file}: {error.strerror}"
        unreadable = self._policy.unreadable if self._policy else ()
        self.restrictions = PathRestrictions(paths, unreadable, self._refuse)

    def _refuse(self, what: str) -> NoReturn:
        self._has_refused = True
        raise Refused(
            f"this minion's policy refuses {what}",
            hint=f"only root on the minion can change {self._file}",
        )

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not self._policy:
            self._refuse(f"everything until it is mended: {self._load_error}")
        if objection := self._policy.objection(function, args, kwargs):
            self._refuse(f"{function.label}: {objection}")
        # These reach files or a shell without going through the restricted host.
        for _, parameter, value in function.pair(args, kwargs):
            for each in _listed(value):
                if parameter.name in function.safety.reads_paths:
                    self.restrictions.check_read(str(each), whole_tree=True)
                if parameter.name in function.safety.changes_paths:
                    self.restrictions.check_change(str(each))
                if parameter.name == "check_cmd":
                    self.permit(find_function("local", "cmd.run"), [each], {})

    def conclude(self, result: Result) -> Result:
        """Report a refusal as one, although a state run or a template made a failure of it."""
        if self._has_refused and result.status != "ok":
            return Result(result.value, "refused", EXIT_STATUS["refused"])
        return result
