"""Runs a saved log through a beacon's parser, with no daemon."""

import time
from collections.abc import Iterator
from typing import BinaryIO

from sentinel.beacons.logfile import decode_line
from sentinel.beacons.runner import event_time
from sentinel.core.regexes.time_limit import PatternTimeout
from sentinel.model.errors import Invalid
from sentinel.model.events import Event
from sentinel.model.names import new_id
from sentinel.plugin.beacons import MAX_LINE_BYTES, BeaconInput, Line, Poll, Watch


class Replay:
    """Parses a saved log as the beacon would, and counts the lines read and matched."""

    def __init__(self, beacon: BeaconInput, minion: str, name: str) -> None:
        if isinstance(beacon, Poll):
            raise Invalid("this beacon polls the host, and reads no log to replay")
        if isinstance(beacon, Watch):
            raise Invalid("this beacon watches files, and reads no log")
        self._parser = beacon.open_parser(None)
        self._minion = minion
        self._prefix = f"sentinel/beacon/{minion}/{name}/"
        self.read = self.matched = self.overlong = self.timed_out = 0
        self.first_timeout = ""

    def events(self, log: BinaryIO) -> Iterator[Event]:
        now = time.time()
        for text in self._lines(log):
            self.read += 1
            try:
                findings = self._parser.parse(Line(text, ""), now)
            except PatternTimeout as error:
                self.timed_out += 1
                self.first_timeout = self.first_timeout or f"line {self.read}: {error.message}"
                continue
            self.matched += bool(findings)
            for finding in findings:
                data, when = {"id": self._minion, **finding.data}, event_time(finding, now)
                yield Event(new_id(), self._prefix + finding.tag, when, self._minion, data, now)

    def _lines(self, log: BinaryIO) -> Iterator[str]:
        """Decode a block at a time: decoding each line would take a tenth of the time."""
        unfinished = b""
        while block := log.read(MAX_LINE_BYTES):
            first, newline, others = (unfinished + block).partition(b"\n")
            if not newline:
                unfinished = first[: MAX_LINE_BYTES + 1]
                continue
            # Only this one can have begun in an earlier block, and so be too long.
            yield from self._unless_overlong(first)
            whole, newline, unfinished = others.rpartition(b"\n")
            if newline and whole.isascii() and b"\r" not in whole and b"\0" not in whole:
                yield from whole.decode().split("\n")
            elif newline:
                yield from map(decode_line, whole.split(b"\n"))
        if unfinished:
            yield from self._unless_overlong(unfinished)

    def _unless_overlong(self, line: bytes) -> Iterator[str]:
        if len(line) > MAX_LINE_BYTES:
            self.overlong += 1
        else:
            yield decode_line(line)
