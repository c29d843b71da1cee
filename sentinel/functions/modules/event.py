"""Events from a minion."""

from typing import Any

from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY


@function("changes", proxies=ANY_PROXY, example="event.send myco/deploy/done version=1.4")
def send(ctx: Context, /, tag: str, data: Data | None = None, **fields: Any) -> bool:
    """Send an event to the master. It is stored on disk first, so it survives an outage."""
    ctx.send_event(tag, {**(data or {}), **fields})
    return True
