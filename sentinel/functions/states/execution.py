"""Runs one state function: for real, or as a dry run."""

from typing import NamedTuple

from sentinel.core.guards import event_text as guards
from sentinel.model.errors import SentinelError, explain
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.states import Change, Failed, NotYet, State

#: The key under which `ctx.job_cache` holds the paths that the run's states manage.
CLAIMED_PATHS = "claimed paths"


class Outcome(NamedTuple):
    #: None in a dry run that would change something.
    result: bool | None
    comment: str
    changes: Data


def run_state(ctx: Context, state: State, arguments: Data, *, test: bool) -> Outcome:
    comments: list[str] = []
    shown: Data = {}
    try:
        ctx.permit(state, [], arguments)
        _, named = state.bind(*guards.guard_call(state, [], arguments))
        planned = list(state.run(ctx, **named))
        for step in planned:
            if not isinstance(step, Change):
                comments.append(step)
                continue
            try:
                reported = None if test else step.apply()
            except (SentinelError, OSError) as error:
                comments.append(f"Could not {step.summary}:")
                raise error from None
            shown.update(reported if isinstance(reported, dict) else step.shown)
            comments.append(f"{'Would' if test else 'Did'} {step.summary}")
    except NotYet as error:
        unless = ", unless an earlier state sees to it" if test else ""
        return Outcome(None if test else False, "\n".join([*comments, f"{error}{unless}"]), shown)
    except Exception as error:
        shown.update(error.shown if isinstance(error, Failed) else {})
        return Outcome(False, "\n".join([*comments, explain(error)]), shown)
    would_change = test and any(isinstance(step, Change) for step in planned)
    comment = "\n".join(comments) or "Nothing to change"
    return Outcome(None if would_change else True, comment, shown)
