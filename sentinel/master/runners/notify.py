"""Sends notices to the receivers under `notify`."""

from sentinel.master.runners._context import RunnerContext
from sentinel.master.runners.ticket import Receivers
from sentinel.model.values import Data
from sentinel.plugin.functions import function
from sentinel.plugin.tickets import Severity


@function("changes", idempotent=True, example="notify.send 'web1 is isolated' to=oncall")
def send(
    ctx: RunnerContext,
    message: str,
    title: str | None = None,
    severity: Severity = "info",
    to: Receivers | None = None,
) -> Data:
    """Send a message to the receivers under `notify`, or to those named."""
    title = title or message.strip().partition("\n")[0][:200]
    return ctx.tickets.notify(ctx.job, to, title=title, body=message, severity=severity)
