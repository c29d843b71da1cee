"""Functions for trying things out."""

import time
from typing import Any

from sentinel import __version__
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import Duration
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import Exited, function
from sentinel.plugin.host import RemoteHost
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY, in_pillar=True)


@function("reads", policy="always", example="test.ping")
def ping(ctx: Context) -> bool:
    """Answer true, to show that the minion is running and connected."""
    if isinstance(ctx.host, RemoteHost):
        ctx.host.identity()
    return True


@function("reads", example="test.echo hello")
def echo(ctx: Context, text: Any) -> Any:
    """Return the argument."""
    return text


@function("reads", example="test.arg 1 two three=3")
def arg(ctx: Context, /, *args: Any, **kwargs: Any) -> Data:
    """Return the arguments as they arrived."""
    return {"args": args, "kwargs": kwargs}


@function("reads", example="test.kwarg one=1")
def kwarg(ctx: Context, /, **kwargs: Any) -> Data:
    """Return the keyword arguments."""
    return kwargs


@function("reads", example="test.arg_type 1 two")
def arg_type(ctx: Context, /, *args: Any, **kwargs: Any) -> Data:
    """Return the type of each argument."""
    return {
        "args": [str(type(value)) for value in args],
        "kwargs": {name: str(type(value)) for name, value in kwargs.items()},
    }


@function("reads", example="test.sleep 2")
def sleep(ctx: Context, length: Duration) -> bool:
    """Wait, then answer true."""
    time.sleep(length)
    return True


@function("reads", example="test.true")
def true(ctx: Context) -> bool:
    """Return true."""
    return True


@function("reads", example="test.false")
def false(ctx: Context) -> bool:
    """Return false. The job still counts as a success."""
    return False


@function("reads", example="test.retcode 3")
def retcode(ctx: Context, code: int = 42) -> Exited:
    """End with an exit code."""
    return Exited(True, code)


@function("reads", example="test.exception")
def exception(ctx: Context, message: str = "Test Exception") -> None:
    """Fail with a message."""
    raise SentinelError(message)


@function("reads", example="test.clock")
def clock(ctx: Context) -> float:
    """Return this host's time, in seconds since 1970."""
    return time.time()


@function("reads", example="test.version")
def version(ctx: Context) -> str:
    """Return Sentinel's version."""
    return __version__
