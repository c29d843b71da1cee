"""Runs a saved log through a beacon's parser, with no daemon."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TypeVar

from sentinel.beacons.container_lines import ContainerLines
from sentinel.beacons.logfile import decode_lines
from sentinel.beacons.runner import event_time
from sentinel.core.regexes.time_limit import PatternTimeout
from sentinel.model.errors import Invalid
from sentinel.model.events import Event
from sentinel.model.names import new_id
from sentinel.model.values import Data
from sentinel.plugin.beacons import MAX_LINE_BYTES, BeaconInput, FileRead, Line, Poll, Watch

_Result = TypeVar("_Result")


class Replay:
    """Parses saved logs as the beacon would, and counts the lines read and matched."""

    def __init__(self, beacon: BeaconInput, minion: str, name: str) -> None:
        if isinstance(beacon, Poll):
            raise Invalid("this beacon polls the host, and reads no log to replay")
        if isinstance(beacon, Watch):
            raise Invalid("this beacon watches files, and reads no log")
        self._parser = beacon.open_parser(None)
        self._containers = ContainerLines(None) if beacon.unwraps_containers else None
        self._minion = minion
        self._prefix = f"sentinel/beacon/{minion}/{name}/"
        self.read = self.matched = self.overlong = self.timed_out = 0
        self.first_timeout = ""
        #: The number and the text of the first line that was not understood.
        self.first_unparsed: tuple[int, str] | None = None

    @property
    def unparsed(self) -> int:
        return self._parser.unparsed

    def problem(self) -> str | None:
        return None if self.unparsed else self._parser.problem()

    def events(self, lines: Iterable[Line]) -> Iterator[Event]:
        now = time.time()
        for findings in self._matches(lines, lambda line: self._parser.parse(line, now) or None):
            for finding in findings:
                data, when = {"id": self._minion, **finding.data}, event_time(finding, now)
                yield Event(new_id(), self._prefix + finding.tag, when, self._minion, data, now)

    def parsed(self, lines: Iterable[Line]) -> Iterator[Data]:
        """The fields of each line that is understood."""
        now = time.time()
        return self._matches(lines, lambda line: self._parser.fields(line, now))

    def _matches(
        self, lines: Iterable[Line], parse: Callable[[Line], _Result | None]
    ) -> Iterator[_Result]:
        """Yield each result that is not None, and count the lines."""
        for line in lines:
            self.read += 1
            try:
                result = parse(line)
            except PatternTimeout as error:
                self.timed_out += 1
                self.first_timeout = self.first_timeout or f"line {self.read}: {error.message}"
                continue
            if result is not None:
                self.matched += 1
                yield result
            elif not self.first_unparsed and self.unparsed:
                self.first_unparsed = self.read, line.text

    def lines(self, log: IO[bytes], path: str) -> Iterator[Line]:
        """`path` is the log's name on the host, by which a parser may choose its format."""
        read = FileRead(path, is_live=False, reached_end=False)
        for texts in self._blocks(log, path):
            lines = [Line(text, "", None, None, read) for text in texts]
            yield from self._containers.unwrap(lines) if self._containers else lines
        if self._containers:
            self.overlong += self._containers.overlong
            self._containers.overlong = 0

    def _blocks(self, log: IO[bytes], path: str) -> Iterator[list[str]]:
        unfinished, has_newline = b"", False
        while block := log.read(MAX_LINE_BYTES):
            first, newline, others = (unfinished + block).partition(b"\n")
            if not newline:
                unfinished = first[: MAX_LINE_BYTES + 1]
                continue
            has_newline = True
            # Only this one can have begun in an earlier block, and so be too long.
            yield self._unless_overlong(first)
            whole, newline, unfinished = others.rpartition(b"\n")
            if newline:
                yield decode_lines(whole)
        # A client can put a carriage return into a line, so it never ends one.
        if not has_newline and b"\r" in unfinished.strip():
            hint = "convert it with `tr '\\r' '\\n'`"
            raise Invalid(f"the lines of {path} end with a carriage return alone", hint=hint)
        if unfinished:
            yield self._unless_overlong(unfinished)

    def _unless_overlong(self, line: bytes) -> list[str]:
        self.overlong += len(line) > MAX_LINE_BYTES
        return [] if len(line) > MAX_LINE_BYTES else decode_lines(line)
