"""The baseline that the integrity beacon compares files with."""

from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function


@function("reads", example="integrity.status")
def status(ctx: Context) -> Data:
    """Show each watched path that differs from its baseline, and how."""
    return ctx.minion.changed_files()


# Not idempotent: run again later, it would accept a change that nobody has looked at.
@function("changes", example="integrity.accept /etc/ssh/sshd_config")
def accept(ctx: Context, path: AbsolutePath) -> Data:
    """Make a file, or the known files in a folder, the new baseline. Return what differed."""
    return ctx.minion.accept_files(path, ctx.job)
