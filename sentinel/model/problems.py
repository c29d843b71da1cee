"""A health problem: something that Sentinel refuses, ignores or cannot see, while that lasts."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from sentinel.model.errors import Place, SentinelError
from sentinel.model.names import MASTER
from sentinel.model.values import Data, normalise

#: The grace period for a failure that a reboot or a log rotation also causes for a moment.
TRANSIENT_GRACE = 20.0
MAX_NAME, MAX_TEXT = 500, 2000

Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME)]
_Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]


class Problem(msgspec.Struct, frozen=True):
    """One health problem, as its source reports it."""

    #: Identifies it among the problems of its source, and stays the same while it lasts.
    key: Name
    reason: _Text
    hint: _Text | None = None
    file: _Text | None = None
    line: int | None = None
    #: How many seconds it must last before it opens a ticket, and be gone before that is closed.
    grace: Annotated[float, msgspec.Meta(ge=0, le=86400)] = 0.0

    @property
    def summary(self) -> str:
        return f"{Place(self.file, self.line or 0)}: {self.reason}" if self.file else self.reason


def problem(
    key: str, reason: str, *, hint: str | None = None, at: Place | None = None, grace: float = 0
) -> Problem:
    """Makes a problem from any text, cut to what can be stored and sent."""
    return Problem(
        normalise(key)[:MAX_NAME],
        normalise(reason)[:MAX_TEXT],
        hint and normalise(hint)[:MAX_TEXT],
        normalise(at.file)[:MAX_TEXT] if at else None,
        at.line if at and at.line else None,
        float(grace),
    )


def describe(view: Data) -> str:
    """One line for a problem as `status` lists it: the host, the file and the reason."""
    host = "master" if view["origin"] == MASTER else view["origin"]
    place = view["file"] and str(Place(view["file"], view["line"] or 0))
    return ": ".join(filter(None, (host, place, view["reason"])))


def by_file(errors: Iterable[SentinelError], *, grace: float = 0) -> list[Problem]:
    """One problem for each file that has errors, so that one bad edit opens one ticket."""
    grouped: dict[str, dict[str, SentinelError]] = {}
    for error in errors:
        grouped.setdefault(error.at.file if error.at else error.message, {})[str(error)] = error
    problems = []
    for key, distinct in grouped.items():
        first, *others = distinct.values()
        further = [
            f"line {each.at.line}: {each.message}" if each.at and each.at.line else each.message
            for each in others
        ]
        reason = "; ".join([first.message, *further])
        problems.append(problem(key, reason, hint=first.hint, at=first.at, grace=grace))
    return problems
