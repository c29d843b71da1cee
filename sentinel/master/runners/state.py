"""Salt's orchestration."""

import functools
from typing import Annotated, Any

from sentinel.core.targeting import listed_names
from sentinel.master.runners import _start_run
from sentinel.master.runners._context import RunnerContext
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Kind, coerce
from sentinel.model.values import Data
from sentinel.plugin.functions import Exited, function


def _parse_names(value: object) -> list[str]:
    if not (names := listed_names(value if isinstance(value, str) else coerce(value, list[str]))):
        raise Invalid("give at least one name")
    return [name.strip() for name in names]


Names = Annotated[list[str], Kind("names, with commas between", _parse_names, "fixed")]


@function("changes", idempotent=True, example="state.orchestrate orch.deploy pillar='{version: 2}'")
def orchestrate(
    ctx: RunnerContext,
    mods: Names,
    saltenv: Annotated[str, Kind("environment", use="fixed")] = "base",
    test: bool = False,
    pillar: Data | None = None,
) -> Exited | None:
    """Run orchestration files, or a playbook with `pillar` as its inputs. `test` only shows it."""
    if test:
        return _start_run.dry_run(ctx, mods, pillar or {}, saltenv)
    _start_run.start(ctx, mods, pillar or {}, saltenv)
    return None


@function("changes", idempotent=True, example="state.orch orch.deploy")
@functools.wraps(orchestrate.run, assigned=())
def orch(ctx: RunnerContext, *args: Any, **kwargs: Any) -> Any:
    """Another name for state.orchestrate."""
    return orchestrate.run(ctx, *args, **kwargs)
