"""The Mine, from the master."""

from sentinel.jobs import mine
from sentinel.model.kinds import Pattern
from sentinel.model.values import Data
from sentinel.plugin.functions import function
from sentinel.runners._context import RunnerContext, TargetType


@function("reads", example="mine.get '*' network.ip_addrs")
def get(ctx: RunnerContext, tgt: Pattern, fun: str, tgt_type: TargetType = "glob") -> Data:
    """Return one published value from each minion that a target names."""
    return mine.get(ctx.fleet, tgt, ctx.vet_target_type(tgt_type), fun)
