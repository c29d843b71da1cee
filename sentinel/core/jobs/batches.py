"""How many minions take a job at a time."""

from typing import Annotated

from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Kind


def batch_width(size: str, minions: int) -> int:
    """The number of minions in a batch. `size` is a number, or a percentage of `minions`."""
    number = size.removesuffix("%")
    try:
        amount = int(number) if number == size else float(number)
        if amount > 0:
            return max(1, int(amount if number == size else amount * minions / 100))
    except (ValueError, OverflowError):
        pass
    raise Invalid(f"{brief(size)} is not a batch size", hint="write it like 10 or 25%")


def _parse_size(value: object) -> str:
    batch_width(size := str.__str__(str(value)), 1)
    return size


BatchSize = Annotated[str, Kind("a number or a percentage", _parse_size)]
