"""Salt's `log` beacon: an event for each line that a pattern matches, with its named groups."""

import contextlib
from functools import partial
from typing import Annotated, Any

import msgspec

from sentinel.beacons import envelope
from sentinel.beacons.library._options import by_name, parse_regex
from sentinel.beacons.library._pattern_health import with_pattern_health
from sentinel.beacons.log_settings import LogSettings
from sentinel.beacons.program_parser import logged_at
from sentinel.core.config.schema import build
from sentinel.core.regexes.regex import Regex
from sentinel.core.regexes.time_limit import PatternTimeout
from sentinel.model.errors import Invalid
from sentinel.model.events import parse_tag
from sentinel.model.kinds import Kind, PrefixLength
from sentinel.model.network import IPV6_PREFIX, parse_address, source_of
from sentinel.plugin.beacons import EventType, Finding, FollowLog, Line, Parser, beacon

_OWN_FIELDS = ("id", "raw", "match", "error")
_MATCHED = EventType(
    "*",
    "A line matched the pattern of this tag. Its named groups are fields too.",
    "raw match error source unconfirmed",
    complete=False,
)


def _compile(value: object) -> Regex:
    pattern = parse_regex(value)
    for name in pattern.groupindex.keys() & _OWN_FIELDS:
        raise Invalid(f"a group cannot be called {name}", hint="the beacon sets that field itself")
    return pattern


class _Tag(msgspec.Struct):
    regex: Annotated[Any, Kind("regular expression", _compile)]


def _parse_tag(tag: str, node: object) -> Any:
    if len(parse_tag(tag)) > 256:
        raise Invalid("is longer than 256 characters")
    return build(_Tag, node).regex


class Settings(LogSettings, kw_only=True):
    tags: Annotated[dict[str, Any], by_name(_parse_tag)]
    ipv6_prefix: PrefixLength = IPV6_PREFIX

    def __post_init__(self) -> None:
        if not (self.file or self.container):
            raise Invalid("file is missing")


class LogParser(Parser):
    def __init__(self, settings: Settings, stored: Any) -> None:
        self._settings = settings

    def parse(self, line: Line, now: float) -> list[Finding]:
        findings, timeout = [], None
        for tag, pattern in self._settings.tags.items():
            try:
                if not (found := pattern.match(line.text)):
                    continue
            except PatternTimeout as error:
                timeout = error
                continue
            data = {"match": "yes", "raw": line.text, "error": "", **found.groupdict()}
            if data.get("address") and "source" not in data:
                with contextlib.suppress(ValueError):
                    address = parse_address(data["address"])
                    data["source"] = source_of(address, self._settings.ipv6_prefix)
            logged = logged_at(line, envelope.split(line.text).stamp, now)
            findings.append(Finding(tag, data, logged))
        if timeout and not findings:
            raise timeout
        return findings


def _configured_events(settings: Settings) -> list[EventType]:
    return [
        EventType(tag, _MATCHED.summary, " ".join([_MATCHED.fields, *regex.groupindex]))
        for tag, regex in settings.tags.items()
    ]


@beacon(Settings, _MATCHED, configured_events=_configured_events)
def configure(settings: Settings) -> FollowLog:
    log = with_pattern_health(settings.open_files, list(settings.tags.values()))
    # The patterns for a `file` are written for its lines as they stand, also if they are Docker's.
    unwraps = bool(settings.container)
    parser = partial(LogParser, settings)
    return FollowLog(log, parser, unwraps_containers=unwraps, logs=settings.log_patterns)
