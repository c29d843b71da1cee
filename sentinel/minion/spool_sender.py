"""Chooses the batches that one connection sends from the spool, and acknowledges its jobs."""

import math
import time
from collections.abc import Callable, Iterator

from sentinel.bus import wire
from sentinel.core.spool import Spool
from sentinel.model.records import LANES, Lane, Stream

#: A lone job's acknowledgement waits this long to share a message, and a commit, with its return.
_TAKEN_DELAY = 0.005


class SpoolSender:
    """Sends each stream by itself, so that a quiet stream does not wait for a busy one."""

    def __init__(
        self, spool: Spool, welcome: wire.Welcome, last_sendable: Callable[[Stream], int | None]
    ) -> None:
        self._spool = spool
        self._last_sendable = last_sendable
        self._has_streams = welcome.version >= wire.STREAMS_VERSION
        spool.resume(welcome.all_marks(), has_streams=self._has_streams)
        self._in_flight: set[Stream] = set()
        #: The stream whose batch has spent each lane's credit.
        self._lane_holders: dict[Lane, Stream] = {}
        #: Numbers each stream's last batch, so that streams take turns at a lane's credit.
        self._last_turn: dict[Stream, int] = {}
        self._turns = 0
        self._taken: list[str] = []
        #: The monotonic time by which `messages` must be called again.
        self.due = math.inf

    def note_taken(self, jids: list[str]) -> None:
        """Acknowledge these jobs. The master sends no more until it has heard that."""
        may_wait = self._has_streams and len(jids) == 1
        self._taken, self.due = jids, time.monotonic() + (_TAKEN_DELAY if may_wait else 0)

    def messages(self) -> Iterator[wire.Batch | wire.Taken]:
        """All that is to be sent now."""
        if time.monotonic() >= self.due:
            yield wire.Taken(self._pop_taken())
        for batch in self.batches():
            if self._has_streams and self._taken:
                batch.taken = self._pop_taken()
            yield batch

    def _pop_taken(self) -> list[str]:
        jids, self._taken, self.due = self._taken, [], math.inf
        return jids

    def acknowledge(self, stored: wire.Stored) -> None:
        self._spool.acknowledge(stored.lane, stored.seq)
        self._in_flight.discard(stream := Stream.of(stored.lane, stored.seq))
        if self._lane_holders.get(stored.lane) == stream:
            del self._lane_holders[stored.lane]

    def batches(self) -> Iterator[wire.Batch]:
        """The batches for which there is credit now."""
        waiting = self._spool.unacknowledged()
        for stream in sorted(waiting.keys() - self._in_flight, key=self._order):
            lane, after = stream.lane, waiting[stream]
            upto = self._last_sendable(stream)
            if lane in self._lane_holders and not (
                self._has_streams and self._spool.size_of_next(lane, after) <= wire.SMALL_BATCH
            ):
                continue
            if outgoing := self._spool.read(lane, after, upto):
                batch = wire.Batch(lane, outgoing.last, outgoing.records, time.time())
                if batch.is_large() or not self._has_streams:
                    self._lane_holders[lane] = stream
                self._in_flight.add(stream)
                self._last_turn[stream] = self._turns = self._turns + 1
                yield batch

    def _order(self, stream: Stream) -> tuple[int, int]:
        return LANES.index(stream.lane), self._last_turn.get(stream, 0)
