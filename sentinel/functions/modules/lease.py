"""The containment in force on a minion."""

from sentinel.model.errors import NoAnswer, SentinelError
from sentinel.model.kinds import Duration
from sentinel.model.leases import Lease, still_containing
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY)


@function("reads", example="lease.list")
def list_(ctx: Context) -> list[Data]:
    """Return the leases in force, and those that have expired but are not undone yet."""
    return [lease.view(ctx.id) for lease in (*ctx.leases.in_force(), *ctx.leases.overdue())]


@function("reads", example="lease.exemptions")
def exemptions(ctx: Context) -> list[Data]:
    """List all that this minion refuses to contain, and the reason or setting behind each."""
    return ctx.minion.exemptions()


def _release_report(ctx: Context, ended: list[Lease]) -> list[Data]:
    remaining = ctx.leases.in_force()
    return [
        {**lease.view(ctx.id), "still_contained_by": [each.view(ctx.id) for each in covering]}
        for lease, covering in zip(ended, still_containing(ended, remaining), strict=True)
    ]


@function("contains", never_held=True, example="lease.release 203.0.113.9 exempt=1h")
def release(ctx: Context, which: str, exempt: Duration | None = None) -> list[Data]:
    """End a lease by id, or all on a subject. No rule may contain it again for the time `exempt`.

    `still_contained_by` lists the other leases that cover the subject, such as a wider block.
    """
    return _release_report(ctx, ctx.leases.release(which, exempt))


@function("contains", never_held=True, example="lease.release_all rule=ssh-brute-force")
def release_all(
    ctx: Context, rule: str | None = None, exempt: Duration | None = None
) -> list[Data]:
    """End every lease, or those that one rule took. If one fails, the others are still ended."""
    ended: list[Lease] = []
    failures = []
    for lease in ctx.leases.in_force():
        try:
            if rule in (None, lease.cause.rule):
                ended += ctx.leases.release(lease.id, exempt)
        except NoAnswer:
            continue  # It has just expired.
        except SentinelError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return _release_report(ctx, ended)


@function("contains", example="lease.extend 203.0.113.9 1h")
def extend(ctx: Context, which: str, duration: Duration) -> list[Data]:
    """Add time to a lease by id, or to all on a subject."""
    return [lease.view(ctx.id) for lease in ctx.leases.extend(which, duration)]


@function("contains", idempotent=True, example="lease.reap")
def reap(ctx: Context) -> list[Data]:
    """End the leases that are due, and restore the rest. A running minion does this by itself."""
    return [lease.view(ctx.id) for lease in ctx.leases.reap()]
