"""States. The engine is imported only for a run, since the master needs just the signatures."""

from typing import Annotated, Any

from sentinel.model.kinds import FunctionName, Kind, coerce
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import Exited, function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY)


def _parse_names(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    names: list[Any] = coerce(value, list[Any])
    return names


Names = Annotated[list[Any], Kind("names, with commas between", _parse_names)]


@function("changes", example="state.apply openssh.config test=True")
def apply(
    ctx: Context,
    mods: Names | None = None,
    *,
    test: bool | None = None,
    pillar: Data | None = None,
    saltenv: str | None = None,
    exclude: Names | None = None,
    queue: bool = True,
    concurrent: bool = False,
) -> Exited:
    """Apply SLS files, or with none named, those that the top file gives this minion.

    `pillar` is merged over the minion's own. Runs take turns, whatever `queue` says, unless they
    are `concurrent`.
    """
    from sentinel.functions.states.request import Request

    request = Request(ctx, test=test, pillar=pillar, saltenv=saltenv)
    return request.apply(lambda: request.load(mods, exclude), concurrent=concurrent)


@function("changes", example="state.sls openssh,fail2ban")
def sls(
    ctx: Context,
    mods: Names,
    *,
    test: bool | None = None,
    pillar: Data | None = None,
    saltenv: str | None = None,
    exclude: Names | None = None,
    queue: bool = True,
    concurrent: bool = False,
) -> Exited:
    """Apply SLS files, as state.apply does."""
    options = {"test": test, "pillar": pillar, "saltenv": saltenv, "concurrent": concurrent}
    result: Exited = apply.run(ctx, mods, exclude=exclude, **options)
    return result


@function("changes", example="state.highstate test=True")
def highstate(
    ctx: Context,
    *,
    test: bool | None = None,
    pillar: Data | None = None,
    saltenv: str | None = None,
    exclude: Names | None = None,
    queue: bool = True,
    concurrent: bool = False,
) -> Exited:
    """Apply what the top file gives this minion."""
    options = {"test": test, "pillar": pillar, "saltenv": saltenv, "concurrent": concurrent}
    result: Exited = apply.run(ctx, exclude=exclude, **options)
    return result


@function("changes", example="state.single file.absent /tmp/old")
def single(
    ctx: Context, /, fun: FunctionName, name: Any, test: bool | None = None, **arguments: Any
) -> Exited:
    """Run one state function."""
    from sentinel.functions.states.request import Request

    request = Request(ctx, test=test)
    return request.apply(lambda: request.single(fun, name, arguments))


@function("reads", secret_return=True, example="state.show_sls openssh")
def show_sls(
    ctx: Context, mods: Names, *, pillar: Data | None = None, saltenv: str | None = None
) -> Data:
    """Show what SLS files declare, once they are rendered."""
    from sentinel.functions.states.request import Request

    return Request(ctx, pillar=pillar, saltenv=saltenv).load(mods).view()


@function("reads", secret_return=True, example="state.show_highstate")
def show_highstate(ctx: Context, *, pillar: Data | None = None, saltenv: str | None = None) -> Data:
    """Show what the top file's SLS files declare."""
    shown: Data = show_sls.run(ctx, None, pillar=pillar, saltenv=saltenv)
    return shown


@function("reads", secret_return=True, example="state.show_low_sls openssh")
def show_low_sls(
    ctx: Context,
    mods: Names | None = None,
    *,
    pillar: Data | None = None,
    saltenv: str | None = None,
) -> list[Data]:
    """Show the steps that state.apply would take, in their order."""
    from sentinel.functions.states.plan import ordered_steps
    from sentinel.functions.states.request import Request

    high = Request(ctx, pillar=pillar, saltenv=saltenv).load(mods)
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
