"""The Mine, from the master."""

from sentinel.control.jobs import mine
from sentinel.master.runners._context import RunnerContext, TargetType
from sentinel.model.kinds import Pattern
from sentinel.model.values import Data
from sentinel.plugin.functions import function


@function("reads", example="mine.get '*' network.ip_addrs")
def get(ctx: RunnerContext, tgt: Pattern, fun: str, tgt_type: TargetType = "glob") -> Data:
    """Return one published value from each minion that a target names."""
    return mine.get(ctx.fleet, tgt, ctx.checked_target_type(tgt_type), fun)
