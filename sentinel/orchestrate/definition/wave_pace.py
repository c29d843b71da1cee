"""How fast a wave may go. It is rendered once, when the wave starts."""

import re
from typing import Annotated, Literal

import msgspec

from sentinel.core.jobs.batches import BatchSize, batch_width
from sentinel.core.weekly_periods import DAY_MINUTES, parse_period
from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Duration, Kind, coerce


def _parse_count(value: object) -> str:
    text = str(value)
    return "0" if text in ("0", "0%") else str(coerce(value, BatchSize))


def _parse_grouping(value: object) -> str:
    if not (match := re.fullmatch(r"(?i)(grain|label|mine):(.+)", str(value))):
        hint = "write grain:NAME, label:NAME or mine:NAME"
        raise Invalid(f"{brief(value)} does not name a group", hint=hint)
    return f"{match[1].lower()}:{match[2]}"


def _check_window(value: object) -> str:
    period = parse_period(text := str(value))
    if period.start >= DAY_MINUTES or period.end > DAY_MINUTES:
        raise Invalid("a window must start before 24:00, and end by then", hint="write 0:30")
    if period.start == period.end:
        raise Invalid("a window must not end when it starts", hint="a whole day is 0:00-24:00")
    return text


Count = Annotated[str, Kind("zero, a number or a percentage", _parse_count)]


class Pace(msgspec.Struct, kw_only=True):
    """A wave's batch sizes, failure budget, soak time and maintenance windows."""

    canary: Count = "1"
    #: The last one repeats.
    batches: list[BatchSize] = msgspec.field(default_factory=lambda: ["10%", "25%"])
    max_down: BatchSize | None = None
    per: Annotated[str, Kind("a grouping", _parse_grouping)] | None = None
    failures: Count = "0"
    rollback: Literal["all", "failed", "none"] = "all"
    windows: list[Annotated[str, Kind("a window", _check_window)]] = []
    soak: Duration | None = None
    emergency: bool = False

    def __post_init__(self) -> None:
        if not self.batches:
            raise Invalid("batches is empty", hint="write it like [2, 25%]")

    def is_canary(self, stage: int) -> bool:
        return stage == 0 and self.canary != "0" and not self.emergency

    def width(self, stage: int, members: int) -> int:
        if self.emergency:
            return members
        sizes = self.batches if self.canary == "0" else [self.canary, *self.batches]
        return batch_width(sizes[min(stage, len(sizes) - 1)], members)

    def budget(self, members: int) -> int:
        """How many members may fail. A percentage is rounded down, even to zero."""
        number = float(self.failures.removesuffix("%"))
        return int(number * members / 100 if self.failures.endswith("%") else number)

    def is_open(self, instant: float) -> bool:
        windows = [] if self.emergency else self.windows
        return not windows or any(parse_period(each).holds(instant) for each in windows)
