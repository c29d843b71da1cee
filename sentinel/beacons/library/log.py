"""Salt's `log` beacon: an event for each line that a pattern matches, with its named groups."""

import contextlib
import re
from functools import partial
from typing import Annotated, Any

import msgspec

from sentinel.beacons import syslog
from sentinel.beacons.context import Beacon, Finding, Line, Source
from sentinel.core.config.schema import build, merged
from sentinel.model.errors import Invalid
from sentinel.model.events import parse_tag
from sentinel.model.kinds import AbsolutePath, Kind, PrefixLength, coerce
from sentinel.model.network import IPV6_PREFIX, parse_address, source_of

_OWN_FIELDS = ("id", "raw", "match", "error")


def _compile(value: object) -> re.Pattern[str]:
    try:
        pattern = re.compile(coerce(value, str))
    except (re.error, RecursionError, OverflowError) as error:
        raise Invalid(f"not a valid regular expression: {error}") from None
    for name in pattern.groupindex.keys() & _OWN_FIELDS:
        raise Invalid(f"a group cannot be called {name}", hint="the beacon sets that field itself")
    return pattern


class _Tag(msgspec.Struct):
    regex: Annotated[Any, Kind("regular expression", _compile)]


def _parse_tags(value: object) -> dict[str, re.Pattern[str]]:
    tags, patterns = merged(value), {}
    for tag, node in tags.items():
        try:
            if len(parse_tag(tag)) > 256:
                raise Invalid("is longer than 256 characters")
            patterns[tag] = build(_Tag, node).regex
        except Invalid as error:
            raise error.within(tag[:80], tags.places[tag]) from None
    return patterns


class Settings(msgspec.Struct, kw_only=True):
    file: AbsolutePath
    tags: Annotated[dict[str, Any], Kind("patterns by tag", _parse_tags)]
    ipv6_prefix: PrefixLength = IPV6_PREFIX


class LogParser:
    def __init__(self, settings: Settings, stored: Any) -> None:
        self._settings = settings

    def memory(self) -> None:
        return None

    def parse(self, line: Line, now: float) -> list[Finding]:
        findings = []
        for tag, pattern in self._settings.tags.items():
            if not (found := pattern.match(line.text)):
                continue
            data = {"match": "yes", "raw": line.text, "error": "", **found.groupdict()}
            if data.get("address") and "source" not in data:
                with contextlib.suppress(ValueError):
                    address = parse_address(data["address"])
                    data["source"] = source_of(address, self._settings.ipv6_prefix)
            findings.append(Finding(tag, data, syslog.instant(syslog.split(line.text).stamp, now)))
        return findings


def _open_source(settings: Settings, position: Any) -> Source:
    from sentinel.beacons.tail_glob import open_log

    return open_log(settings.file, position)


def configure(settings: Settings) -> Beacon:
    return Beacon(partial(LogParser, settings), partial(_open_source, settings))
