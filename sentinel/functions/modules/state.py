"""Applies and shows states. The engine is imported late, since the master needs only signatures."""

from typing import TYPE_CHECKING, Annotated, Any

from sentinel.core.targeting import listed_names
from sentinel.model.kinds import FunctionName, Kind, coerce
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup, Exited, function
from sentinel.plugin.safety import ANY_PROXY, Safety

if TYPE_CHECKING:
    from sentinel.functions.states.request import Request

DEFAULT_SAFETY = Safety(resumes=True, proxies=ANY_PROXY)


def _parse_names(value: Any) -> list[Any]:
    return listed_names(value) if isinstance(value, str) else list(coerce(value, list[Any]))


Names = Annotated[list[Any], Kind("names, with commas between", _parse_names)]


class _RunOptions(ArgumentGroup):
    test: bool | None = None
    pillar: Data | None = None
    saltenv: str | None = None
    exclude: Names | None = None
    queue: bool = True
    concurrent: bool = False


class _ShowOptions(ArgumentGroup):
    pillar: Data | None = None
    saltenv: str | None = None


def _request(ctx: Context, **options: Any) -> "Request":
    from sentinel.functions.states.request import Request

    return Request(ctx, **options)


def _apply(ctx: Context, mods: list[Any] | None, options: _RunOptions) -> Exited:
    request = _request(ctx, test=options.test, pillar=options.pillar, saltenv=options.saltenv)
    return request.apply(lambda: request.load(mods, options.exclude), concurrent=options.concurrent)


@function("changes", example="state.apply openssh.config test=True")
def apply(ctx: Context, mods: Names | None = None, *, options: _RunOptions) -> Exited:
    """Apply SLS files, or with none named, those that the top file gives this minion.

    `pillar` is merged over the minion's own. A run waits for any other, whatever `queue` says,
    unless it is `concurrent`.
    """
    return _apply(ctx, mods, options)


@function("changes", example="state.sls openssh,fail2ban")
def sls(ctx: Context, mods: Names, *, options: _RunOptions) -> Exited:
    """Apply SLS files, as state.apply does."""
    return _apply(ctx, mods, options)


@function("changes", example="state.highstate test=True")
def highstate(ctx: Context, *, options: _RunOptions) -> Exited:
    """Apply what the top file gives this minion."""
    return _apply(ctx, None, options)


@function("changes", example="state.single file.absent /tmp/old")
def single(
    ctx: Context, /, fun: FunctionName, name: Any, test: bool | None = None, **arguments: Any
) -> Exited:
    """Run one state function."""
    request = _request(ctx, test=test)
    return request.apply(lambda: request.single(fun, name, arguments))


@function("reads", secret_return=True, example="state.show_sls openssh")
def show_sls(ctx: Context, mods: Names, *, options: _ShowOptions) -> Data:
    """Show what SLS files declare, once they are rendered."""
    return _request(ctx, **options.as_keywords()).load(mods).view()


@function("reads", secret_return=True, example="state.show_highstate")
def show_highstate(ctx: Context, *, options: _ShowOptions) -> Data:
    """Show what the top file's SLS files declare."""
    return _request(ctx, **options.as_keywords()).load(None).view()


@function("reads", secret_return=True, example="state.show_low_sls openssh")
def show_low_sls(ctx: Context, mods: Names | None = None, *, options: _ShowOptions) -> list[Data]:
    """Show the steps that state.apply would take, in their order."""
    from sentinel.functions.states.plan import ordered_steps

    high = _request(ctx, **options.as_keywords()).load(mods)
    return [step.view() for step in ordered_steps(high)]


@function("reads", example="state.show_top")
def show_top(ctx: Context, saltenv: str | None = None) -> Data:
    """Show, by environment, the SLS files that the top file gives this minion."""
    from sentinel.core.render.sls import matching_top_entries

    names: dict[str, dict[str, None]] = {}
    for assignment in matching_top_entries(ctx, saltenv or ctx.options.get("saltenv")):
        names.setdefault(assignment.saltenv, {}).update(dict.fromkeys(assignment.names))
    return {saltenv: list(each) for saltenv, each in names.items()}


@function("reads", example="state.sls_exists openssh")
def sls_exists(ctx: Context, mods: Names, saltenv: str | None = None) -> bool:
    """Tell whether each of these SLS files is there."""
    from sentinel.core.render.sls import locate

    return all(locate(ctx.files, str(name), saltenv or ctx.scope.saltenv) for name in mods)
