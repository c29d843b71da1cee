"""The `@state` decorator. A state looks at the host and yields changes; a dry run applies none."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NamedTuple

from sentinel.model.errors import SentinelError
from sentinel.model.values import Data
from sentinel.plugin.functions import Function


class Change(NamedTuple):
    """One change that a state would make."""

    #: What it does, in the infinitive: "create /etc/motd".
    summary: str
    #: What it adds to the state's `changes`.
    shown: Data
    #: Makes the change. If it returns a mapping, that replaces `shown`.
    apply: Callable[[], object]


class NotYet(SentinelError):
    """Something is missing that an earlier state may make, so a dry run cannot tell."""


class Failed(SentinelError):
    """A failure with something to show, such as a command's output."""

    def __init__(self, message: str, shown: Data) -> None:
        super().__init__(message)
        self.shown = shown


#: What a state yields. A string becomes part of the state's comment.
Changes = Iterable[Change | str]


class State(Function):
    """A declared state function."""

    noun = "the state "

    def __init__(
        self, run: Callable[..., Changes], example: str, watches: bool, **safety: Any
    ) -> None:
        super().__init__(run, "changes", True, example, **safety)
        self.watches = watches

    def waiting_form(self, name: str, *, example: str) -> "State":
        """Declare its `wait` form, which acts only when something that it watches has changed."""

        @wraps(self.run)
        def run(ctx: Any, /, **arguments: Any) -> Changes:
            changes: Changes = self.run(ctx, **arguments) if ctx.scope.triggered else ()
            return changes

        run.__name__ = name
        run.__doc__ = f"Like `{self.name}`, but only when a state that it watches has changed."
        return State(run, example, True, **self.keywords)


def state(
    *, example: str, watches: bool = False, **safety: Any
) -> Callable[[Callable[..., Any]], State]:
    """Declare a state. It runs to its end before any change is applied.

    One that `watches` is run again with `ctx.scope.triggered` set, if it had nothing to change
    but a state that it watches or listens to did. The other keywords are the fields of `Safety`.
    """
    return lambda run: State(run, example, watches, **safety)
