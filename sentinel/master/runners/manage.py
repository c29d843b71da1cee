"""Which minions are connected. The master knows from their heartbeats, so nothing is sent."""

import re

from sentinel import __version__
from sentinel.master.runners._context import RunnerContext, TargetType
from sentinel.model.kinds import Pattern
from sentinel.model.values import Data
from sentinel.plugin.functions import function


def _by_presence(ctx: RunnerContext, target: str, target_type: str) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {"up": [], "down": []}
    for minion in sorted(ctx.fleet.resolve(target, ctx.checked_target_type(target_type))):
        groups["up" if minion in ctx.connected else "down"].append(minion)
    return groups


@function("reads", example="manage.status")
def status(ctx: RunnerContext, tgt: Pattern = "*", tgt_type: TargetType = "glob") -> Data:
    """List the accepted minions that are connected, and those that are not."""
    return _by_presence(ctx, tgt, tgt_type)


@function("reads", example="manage.up 'web*'")
def up(ctx: RunnerContext, tgt: Pattern = "*", tgt_type: TargetType = "glob") -> list[str]:
    """List the minions that are connected."""
    return _by_presence(ctx, tgt, tgt_type)["up"]


@function("reads", example="manage.down")
def down(ctx: RunnerContext, tgt: Pattern = "*", tgt_type: TargetType = "glob") -> list[str]:
    """List the accepted minions that are not connected."""
    return _by_presence(ctx, tgt, tgt_type)["down"]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)]


@function("reads", example="manage.versions")
def versions(ctx: RunnerContext) -> Data:
    """Compare the version that each minion says it runs with the master's."""
    groups: Data = {"Master": __version__}
    for member in ctx.fleet.members(sorted(ctx.fleet.accepted()), with_grains=True):
        version: str | bool = str(member.grains.get("sentinelversion"))[:100]
        if member.id not in ctx.connected:
            group, version = "Minion offline", False
        elif version == __version__:
            group = "Up to date"
        elif _numbers(str(version)) > _numbers(__version__):
            group = "Minion newer than master"
        else:
            group = "Minion requires update"
        groups.setdefault(group, {})[member.id] = version
    return groups
