"""The `wait` form of a state, which acts only when something that it watches has changed."""

import functools
from typing import Any

from sentinel.plugin.context import Context
from sentinel.plugin.states import Changes, State, state


def waiting_form(eager: State, name: str, *, example: str) -> State:
    @functools.wraps(eager.run)
    def run(ctx: Context, /, **arguments: Any) -> Changes:
        changes: Changes = eager.run(ctx, **arguments) if ctx.scope.triggered else ()
        return changes

    run.__name__ = name
    run.__doc__ = f"Like `{eager.name}`, but only when a state that it watches has changed."
    return state(example=example, watches=True, **eager.keywords)(run)
