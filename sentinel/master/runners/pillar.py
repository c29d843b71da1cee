"""Pillar, from the master."""

from typing import Any

from sentinel.control.jobs.fleet import Member
from sentinel.master.runners._context import RunnerContext
from sentinel.model.kinds import Name
from sentinel.model.values import Data
from sentinel.plugin.functions import function


@function("reads", secret_return=True, example="pillar.show_pillar web1 os=Debian")
def show_pillar(ctx: RunnerContext, /, minion: Name | None = None, **grains: Any) -> Data:
    """Render a minion's pillar, or say why it does not. Keywords stand in for its grains."""
    member = Member(ctx.fleet, minion or "*")
    member.grains = {**member.grains, **grains}
    return member.pillar
