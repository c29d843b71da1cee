"""When a job is next due. Pure, given the clocks.

An interval runs on the boot clock, which no one can step; the wall clock only carries it over a
reboot. Cron has to follow the wall clock.
"""

import os
import random
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from sentinel.core.schedule.definition import ScheduledJob

#: In seconds. A cron time that was missed by more than this is skipped. If the clock steps back by
#: more, its earlier time is taken to have been wrong.
CRON_TOLERANCE = 3 * 3600


class Now(NamedTuple):
    """A reading of the wall clock and the boot clock, with the id of this boot."""

    wall: float
    uptime: float
    boot: str


class Timer(msgspec.Struct, frozen=True):
    """When a scheduled job is next due. It is stored, so it survives a restart."""

    #: The interval or cron expression that the timer was set for.
    timing: str
    set_at: Now
    #: Seconds from `set_at` to the due time. The random `splay` is added to that.
    wait: float
    splay: float

    def remaining(self, entry: ScheduledJob, now: Now) -> float:
        """Seconds until the job is due; negative once it is overdue."""
        if entry.cron:
            elapsed = now.wall - self.set_at.wall
        elif now.boot == self.set_at.boot:
            elapsed = now.uptime - self.set_at.uptime
        else:
            elapsed = max(now.wall - self.set_at.wall, now.uptime)
        return self.wait + self.splay - elapsed

    def fits(self, entry: ScheduledJob, now: Now) -> bool:
        clock_was_reset = entry.cron and now.wall < self.set_at.wall - CRON_TOLERANCE
        return self.timing == _timing(entry) and not clock_was_reset


def _timing(entry: ScheduledJob) -> str:
    return f"{entry.cron or entry.interval} {entry.splay}"


def set_timer(entry: ScheduledJob, now: Now, wait: float | None = None) -> Timer:
    if wait is None:
        wait = _next_slot(entry.cron, now.wall) - now.wall if entry.cron else entry.interval
    return Timer(_timing(entry), now, wait, random.uniform(*entry.splay))


def next_timer(entry: ScheduledJob, timer: Timer, now: Now) -> Timer:
    """The timer after one that is due. Missed times are not made up for one by one."""
    late = -timer.remaining(entry, now)
    if entry.cron or late >= entry.interval / 2:
        return set_timer(entry, now)
    # Counted from when it was due, so that small delays do not add up.
    return set_timer(entry, now, entry.interval - late)


def is_missed(entry: ScheduledJob, timer: Timer, now: Now) -> bool:
    """Whether it is too late to run: a night job must not run at noon because the host was off."""
    return bool(entry.cron) and timer.remaining(entry, now) < -CRON_TOLERANCE


def _next_slot(cron: str, after: float) -> float:
    from cronsim import CronSim

    slots = (slot.timestamp() for slot in CronSim(cron, datetime.fromtimestamp(after, _zone())))
    # In the hour that summer time repeats, the first may be one that has passed.
    return next(slot for slot in slots if slot > after)


def _zone() -> tzinfo:
    """This host's time zone, with its rules for summer time."""
    name = os.environ.get("TZ", "").removeprefix(":") or "/etc/localtime"
    try:
        if not name.startswith("/"):
            return ZoneInfo(name)
        with open(name, "rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, LookupError, ValueError):
        return datetime.now().astimezone().tzinfo or UTC
