"""Requests from the master, with the arguments and guards of the function of the same name."""

import functools
from typing import Any

from sentinel.master.runners._context import RunnerContext
from sentinel.plugin.functions import function
from sentinel.plugin.registry import find_function

_QUERY = find_function("local", "http.query")


@function("changes", idempotent=True, example=_QUERY.example)
@functools.wraps(_QUERY.run, assigned=("__doc__",))
def query(
    ctx: RunnerContext, *args: Any, header_dict: dict[str, str] | None = None, **kwargs: Any
) -> Any:
    # After a crash the job runs again. The key lets the server recognise the repeat.
    headers = {"Idempotency-Key": ctx.job.jid, **(header_dict or {})}
    return _QUERY.run(ctx.caller(), *args, header_dict=headers, **kwargs)
