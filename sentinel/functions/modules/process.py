"""Ends one process, and never another that has taken its pid."""

import signal as signals
from typing import Annotated

from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Kind, between, coerce
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Budget

_STOPPING = (signals.SIGSTOP, signals.SIGTSTP, signals.SIGTTIN, signals.SIGTTOU)


def _parse_started(value: object) -> float:
    try:
        if 0 <= (seconds := float(coerce(value, float))) < 2e11:
            return seconds
    except Invalid:
        pass
    hint = "give an event's `started`, or the create_time that ps.proc_info shows"
    raise Invalid(f"{brief(value)} is not a time in seconds since 1970", hint=hint)


#: 0 and below would mean whole groups of processes.
Pid = Annotated[int, between(1, 1 << 22)]
Started = Annotated[float, Kind("seconds since 1970", _parse_started)]


def _parse_signal(value: object) -> str:
    text = str(value).upper().removeprefix("SIG")
    try:
        found = signals.Signals(int(text)) if text.isdigit() else signals.Signals[f"SIG{text}"]
    except (KeyError, ValueError):
        raise Invalid(f"{brief(value)} is not a signal", hint="write it like TERM or 9") from None
    if found in _STOPPING:
        raise Invalid(f"nothing would undo {found.name}", hint="use contain.suspend_process")
    return found.name.removeprefix("SIG")


@function(
    "contains",
    rule_budget=Budget(actions=50, per=600),
    example="process.kill 4242 started=1767225600.25",
)
def kill(
    ctx: Context,
    pid: Pid,
    started: Started | None = None,
    signal: Annotated[str, Kind("signal", _parse_signal)] = "KILL",
) -> Data:
    """Send a process a signal, and say whether it was there and whether it has exited.

    With `started`, a later process with that pid is left alone. A protected one is refused.
    """
    from sentinel.host.containment.suspension import subject_of, wait_until
    from sentinel.host.pidfd import open_process

    with open_process(pid, started) as process:
        if not (process and process.states()):
            return {"pid": pid, "signal": signal, "signalled": False, "exited": True}
        ctx.leases.check_allowed("process", subject_of(process))
        process.send(signals.Signals[f"SIG{signal}"])
        if signal in ("KILL", "TERM"):
            wait_until(lambda: not process.states())
        return {"pid": pid, "signal": signal, "signalled": True, "exited": not process.states()}
