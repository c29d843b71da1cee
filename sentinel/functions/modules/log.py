"""Lets a template write to the daemon's log."""

from typing import Any

from sentinel.core.secrets.masking import known_secrets
from sentinel.model.values import printable
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY, in_pillar=True)


def _write(level: int, message: Any) -> bool:
    import logging

    if (log := logging.getLogger(__name__)).isEnabledFor(level):
        log.log(level, "%s", printable(known_secrets().mask(str(message))))
    return True


@function("reads", example="log.debug hello")
def debug(ctx: Context, message: Any) -> bool:
    """Log at the debug level."""
    return _write(10, message)


@function("reads", example="log.info hello")
def info(ctx: Context, message: Any) -> bool:
    """Log at the info level."""
    return _write(20, message)


@function("reads", example="log.warning hello")
def warning(ctx: Context, message: Any) -> bool:
    """Log a warning."""
    return _write(30, message)


@function("reads", example="log.error hello")
def error(ctx: Context, message: Any) -> bool:
    """Log an error."""
    return _write(40, message)
