"""States that change nothing real, for trying requisites out."""

from sentinel.model.errors import SentinelError
from sentinel.plugin.context import Context
from sentinel.plugin.safety import ANY_PROXY, Safety
from sentinel.plugin.states import Change, Changes, Failed, state

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY)

_PRETENDED = {"testing": {"old": "Unchanged", "new": "Something pretended to change"}}


def _pretend(comment: str, *, changes: bool, result: bool) -> Changes:
    def apply() -> None:
        if not result:
            raise Failed(comment, _PRETENDED)

    if changes:
        yield Change("pretend to change something", _PRETENDED, apply)
    elif not result:
        raise SentinelError(comment)
    if result:
        yield comment


@state(example="test.nop anything")
def nop(ctx: Context, name: str) -> Changes:
    """Do nothing. Other states can name it in their requisites."""
    yield "Success!"


@state(example="test.succeed_without_changes anything", watches=True)
def succeed_without_changes(ctx: Context, name: str, comment: str = "Success!") -> Changes:
    """Succeed. It reports a change only when a state that it watches does."""
    return _pretend(comment, changes=ctx.scope.triggered, result=True)


@state(example="test.succeed_with_changes anything")
def succeed_with_changes(ctx: Context, name: str, comment: str = "Success!") -> Changes:
    """Succeed, and report a change."""
    return _pretend(comment, changes=True, result=True)


@state(example="test.fail_without_changes anything")
def fail_without_changes(ctx: Context, name: str, comment: str = "Failure!") -> Changes:
    """Fail."""
    return _pretend(comment, changes=False, result=False)


@state(example="test.fail_with_changes anything")
def fail_with_changes(ctx: Context, name: str, comment: str = "Failure!") -> Changes:
    """Fail, and report a change."""
    return _pretend(comment, changes=True, result=False)


@state(example="test.configurable_test_state anything changes=false", watches=True)
def configurable_test_state(
    ctx: Context, name: str, changes: bool = True, result: bool = True, comment: str = ""
) -> Changes:
    """Succeed or fail, with or without a change, as the arguments say."""
    return _pretend(comment, changes=changes or ctx.scope.triggered, result=result)


@state(example="test.show_notification note text=hello")
def show_notification(ctx: Context, name: str, text: str) -> Changes:
    """Put text in the report."""
    yield text


@state(example="test.check_pillar needs present=db:password")
def check_pillar(ctx: Context, name: str, present: list[str]) -> Changes:
    """Fail unless pillar has each of these keys."""
    if missing := [key for key in present if ctx.call("pillar.get", key, None) is None]:
        raise SentinelError(f"pillar lacks {', '.join(missing)}")
    return ()
