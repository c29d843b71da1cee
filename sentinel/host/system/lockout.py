"""Keeps an operator's own firewall rules from cutting the minion off from its master."""

import socket
from collections.abc import Callable

from sentinel.model.errors import Refused
from sentinel.plugin.context import Context

_SILENT = "lockout.silent"
#: Long enough for a lost SYN to be sent again.
_SECONDS = 2.5


def _answers(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, _SECONDS).close()
    except (OSError, UnicodeError):
        return False
    return True


def _reachable(ctx: Context) -> list[tuple[str, int]]:
    """Return the masters' ports that answer. One that is silent is not tried again in the job."""
    options, silent = ctx.options, ctx.job_cache.setdefault(_SILENT, set())
    ports = (options["master_port"], options["publish_port"] or options["master_port"] - 1)
    masters = [options["master"]] if isinstance(options["master"], str) else options["master"]
    addresses = [(master, port) for master in masters for port in ports]
    silent.update([one for one in addresses if one not in silent and not _answers(one)])
    return [address for address in addresses if address not in silent]


def change_unless_lockout(
    ctx: Context, change: Callable[[], object], snapshot: Callable[[], Callable[[], object]]
) -> None:
    """Make a change, and take it back if a master that answered before no longer does.

    `snapshot` records the rules, and returns what puts them back.
    """
    if not (reachable := _reachable(ctx)):
        change()
        return
    restore = snapshot()
    change()
    for master, port in reachable:
        if not _answers((master, port)):
            restore()
            raise Refused(
                f"it cut this minion off from port {port} of its master {master}, and was undone",
                hint="accept that traffic, its replies and name lookups in an earlier state",
            )
