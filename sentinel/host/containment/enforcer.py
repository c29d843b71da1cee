"""The interface between the lease manager and each kind of containment."""

import os
import shutil
from collections.abc import Callable
from typing import Protocol

from sentinel.model.errors import SentinelError

#: The seconds for which each subject is still to be contained.
SecondsLeft = dict[str, float]


class Enforcer(Protocol):
    """Applies one kind of containment. Each change is verified, and raises if it did not take."""

    def check_allowed(self, subject: str) -> None: ...

    def enforce(
        self, subject: str, seconds: float, all_wanted: Callable[[], SecondsLeft]
    ) -> None: ...

    def rebuild(self, wanted: SecondsLeft) -> None:
        """Contain these subjects, and undo all others."""

    def drift(self, wanted: SecondsLeft) -> str | None:
        """Say how the host differs from what is wanted, if it does."""


class EnforcerLookup(Protocol):
    """The enforcers of a host or a proxy, by kind of lease."""

    def get(self, kind: str, /) -> Enforcer | None: ...


class PartialFailure(SentinelError):
    """A rebuild worked for all subjects except those in `subjects`."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f"{subject}: {why}" for subject, why in reasons.items()))
        self.subjects = set(reasons)


def find_program(name: str) -> str | None:
    folders = (os.environ.get("PATH", ""), "/usr/sbin", "/sbin")
    return shutil.which(name, path=os.pathsep.join(folders))
