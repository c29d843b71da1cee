"""The time that one pattern may take where RE2 cannot promise linear time."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from sentinel.model.errors import Invalid, brief

Result = TypeVar("Result")

#: Every text gets this long, and some more for each character. Ordinary text needs far less.
BASE_SECONDS = 0.001
SECONDS_PER_CHARACTER = 1e-6
#: Further time, which all texts share. So a flood of slow texts uses it once, and not once each.
RESERVE_SECONDS = 0.25
#: The share of the clock's time by which the reserve fills again.
_REFILL_RATE = 0.01
#: A timeout is a health problem for this long.
PROBLEM_SECONDS = 600


class PatternTimeout(Invalid):
    """A pattern ran out of time, so nobody knows whether it matches the text."""


class TimeLimit:
    """One pattern's reserve of time, and when the pattern last ran out of it."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._reserve = RESERVE_SECONDS
        self._filled_at = time.monotonic()
        self._timed_out_at: float | None = None

    def run(self, attempt: Callable[[float, bool], Result], length: int) -> Result:
        """Call `attempt(seconds, release_gil)`, which raises TimeoutError after those seconds."""
        # The first attempt is so short that other threads can wait. To hand the GIL over for each
        # ordinary text would cost more than matching it.
        with contextlib.suppress(TimeoutError):
            return attempt(BASE_SECONDS, False)
        now, allowance = time.monotonic(), length * SECONDS_PER_CHARACTER
        refill, self._filled_at = (now - self._filled_at) * _REFILL_RATE, now
        self._reserve = min(RESERVE_SECONDS, self._reserve + refill)
        began = time.thread_time()
        try:
            return attempt(allowance + self._reserve, True)
        except TimeoutError:
            self._timed_out_at = time.monotonic()
            hint = "write it without look-around, back-references or a loop that can match nothing"
            raise PatternTimeout(self._reason(), hint=hint) from None
        finally:
            overrun = max(0.0, time.thread_time() - began - allowance)
            self._reserve = max(0.0, self._reserve - overrun)

    def _reason(self) -> str:
        pattern = brief(self._source, 120)
        return f"the pattern {pattern} ran out of time on some text, which was not checked"

    def problem(self) -> str | None:
        timed_out_at = self._timed_out_at
        is_recent = timed_out_at is not None and time.monotonic() - timed_out_at < PROBLEM_SECONDS
        return self._reason() if is_recent else None
