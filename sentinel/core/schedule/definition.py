"""Reads a `schedule` section in Salt's form."""

from datetime import datetime
from typing import Annotated, Any, NamedTuple

import msgspec

from sentinel.core.config.schema import as_one_mapping, build
from sentinel.core.config.yamlfile import place_of
from sentinel.model.errors import Invalid, Place, brief, within
from sentinel.model.jobs import Client
from sentinel.model.kinds import Kind, coerce
from sentinel.model.names import parse_name
from sentinel.model.values import Data, normalise
from sentinel.plugin.registry import find_function

SHORTEST_INTERVAL = 0.1
_LONGEST = 3660 * 86400
_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SALT_ONLY = (
    *("when", "once", "once_fmt", "range", "after", "until", "offset", "run_explicit"),
    *("skip_during_range", "skip_function", "skip_explicit", "run_after_skip_range"),
    *("returner", "return_config", "return_kwargs"),
)


def _parse_cron(value: object) -> str:
    from cronsim import CronSim, CronSimError

    text = _CRON_NAMES.get(str(value), str(value))
    try:
        if len(text.split()) != 5:
            raise CronSimError("it needs five fields")
        next(CronSim(text, datetime.now()))
    except (CronSimError, StopIteration) as error:
        raise Invalid(
            f"{brief(value)} is not a cron expression: {str(error) or 'it names no time'}",
            hint="write minute, hour, day, month and weekday, like '30 3 * * mon'",
        ) from None
    return text


def _parse_amount(value: object) -> float:
    amount: float = coerce(value, float)
    if not 0 <= amount <= _LONGEST:
        raise Invalid(f"{brief(value)} is negative or too large")
    return amount


def _parse_splay(value: object) -> tuple[float, float]:
    if not isinstance(value, dict):
        return 0, _parse_amount(value)
    if value.keys() == {"start", "end"}:
        start, end = _parse_amount(value["start"]), _parse_amount(value["end"])
        if start <= end:
            return start, end
    raise Invalid("expected seconds, or {start: SECONDS, end: MORE_SECONDS}")


def _parse_maxrunning(value: object) -> int:
    if coerce(value, int) != 1:
        raise Invalid("only 1 is supported, since runs of one job never overlap")
    return 1


_Amount = Annotated[float, Kind("a number", _parse_amount)]


class ScheduledJob(msgspec.Struct, kw_only=True):
    """One checked entry of a schedule: what to run, and when."""

    function: str
    args: list[Any] = []
    kwargs: Data = {}
    seconds: _Amount = 0
    minutes: _Amount = 0
    hours: _Amount = 0
    days: _Amount = 0
    cron: Annotated[str, Kind("cron expression", _parse_cron)] | None = None
    splay: Annotated[tuple[float, float], Kind("seconds", _parse_splay)] = (0, 0)
    #: If it is not set, a new job with an interval runs at once, but not again at each restart.
    run_on_start: bool | None = None
    enabled: bool = True
    maxrunning: Annotated[int, Kind("1", _parse_maxrunning)] = 1
    return_job: bool = True
    metadata: Data = {}
    #: Salt writes these into its own schedule file.
    name: str = ""
    description: str = ""
    jid_include: bool = True

    @property
    def interval(self) -> float:
        return self.seconds + 60 * self.minutes + 3600 * self.hours + 86400 * self.days

    def __post_init__(self) -> None:
        if bool(self.cron) == bool(self.interval):
            raise Invalid("give either cron, or seconds, minutes, hours or days above zero")
        if not self.cron and not SHORTEST_INTERVAL <= self.interval <= _LONGEST:
            raise Invalid(f"the interval must be from {SHORTEST_INTERVAL} s to ten years")


def parse_job(
    name: str, node: object, at: Place | None = None, client: Client = "local"
) -> ScheduledJob:
    with within(f"schedule: {name[:80]}", at):
        parse_name(name)
        for key in node if isinstance(node, dict) else ():
            if key in _SALT_ONLY:
                hint = "docs/manage-hosts/scheduled-jobs.md lists the options"
                raise Invalid(f"{key} is not supported", hint=hint, at=place_of(node, key))
        entry = build(
            ScheduledJob, as_one_mapping(node, at) if at and isinstance(node, dict) else node, at
        )
        entry.args, entry.kwargs = normalise(entry.args), normalise(entry.kwargs)
        with within(at=place_of(node, "function")):
            find_function(client, entry.function).bind(entry.args, entry.kwargs)
    return entry


class RawJob(NamedTuple):
    """A job as it is written, not yet checked."""

    options: Any
    at: Place


def read_section(section: object, at: Place) -> dict[str, RawJob]:
    """The section's jobs by name. `enabled: false` beside the jobs switches all of them off."""
    if not isinstance(section, dict):
        raise Invalid(f"schedule: expected jobs by name, got {brief(section)}", at=at)
    switch_at = place_of(section, "enabled") or at
    if not isinstance(enabled := section.get("enabled", True), bool):
        raise Invalid(f"schedule: enabled is true or false, not {brief(enabled)}", at=switch_at)
    jobs = {}
    for name, options in section.items():
        if name != "enabled":
            raw_job = RawJob(options, place_of(section, name) or at)
            if not enabled and isinstance(options, dict):
                raw_job = raw_job._replace(options=as_one_mapping(options, raw_job.at))
                raw_job.options.put("enabled", False, switch_at)
            jobs[str(name)] = raw_job
    return jobs


def schedule_errors(section: object, at: Place, client: Client = "local") -> list[Invalid]:
    """Check a whole section. Errors name `at` if the section has no line numbers of its own."""
    errors = []
    try:
        jobs = read_section(section or {}, at)
    except Invalid as error:
        return [error]
    for name, raw_job in jobs.items():
        try:
            parse_job(name, *raw_job, client=client)
        except Invalid as error:
            errors.append(error)
    return errors
