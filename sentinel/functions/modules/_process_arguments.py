"""The arguments that name one process."""

from typing import Annotated

from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Kind, between, coerce


def _parse_started(value: object) -> float:
    try:
        if 0 <= (seconds := float(coerce(value, float))) < 2e11:
            return seconds
    except Invalid:
        pass
    raise Invalid(
        f"{brief(value)} is not a time in seconds since 1970",
        hint="give an event's `started`, or the create_time that ps.proc_info shows",
    )


#: 0 and below would mean whole groups of processes.
Pid = Annotated[int, between(1, 1 << 22)]
Started = Annotated[float, Kind("seconds since 1970", _parse_started)]
