"""Decides which of the batches that have arrived are stored next.

A small batch from a quiet stream is stored at once. The others wait for their quota and for the
reactor, and are stored in slices: first the lane that has sent the least, and within it the stream
that has sent the least. So a minion's share does not depend on how many streams it uses.
"""

import heapq
import itertools
import math
from collections import deque
from typing import NamedTuple

from sentinel.bus.server import Session
from sentinel.bus.wire import Batch
from sentinel.master.intake.allowance import Allowance
from sentinel.master.intake.backpressure import MIN_ROUND_BYTES, Backpressure
from sentinel.master.intake.delivery import PartialBatch
from sentinel.master.intake.quotas import ROW_BYTES, Quotas, weight
from sentinel.model.records import LANES, Lane

#: A stream is quiet while its batches are this small, and it sends so many records a second.
_QUIET_RECORDS, _QUIET_BYTES, _QUIET_RATE = 16, 16 << 10, 50
#: A minion counts as busy, or as active, for this many seconds after a batch of that kind.
_RECENT = 1.0


class Admitted(NamedTuple):
    session: Session
    batch: Batch


class _LaneQueue:
    """The batches of one minion's lane that wait. It outlasts the minion's connections."""

    def __init__(self, session: Session, lane: Lane) -> None:
        self.session, self.lane = session, lane
        self.allowance = Allowance(_QUIET_RATE, _QUIET_RATE)
        #: By stream. Credit allows each stream one.
        self.batches: dict[int, Batch] = {}
        #: Whether it is in one of the two heaps. It has one place, however often it connects.
        self.has_place = False
        self.last_busy = -math.inf
        #: Virtual time in bytes: of this lane among all lanes, and of its streams among themselves.
        self.sent = 0
        self._sent_by_stream: dict[int, int] = {}
        self._virtual_time = 0

    def add(self, batch: Batch) -> None:
        number = batch.stream().number
        self.batches[number] = batch
        self._sent_by_stream[number] = max(self._virtual_time, self._sent_by_stream.get(number, 0))

    def take_slice(self, size: int, most: int | None) -> Batch:
        """About `size` bytes and at most `most` records, of the stream that has sent the least."""
        number = min(self.batches, key=self._sent_by_stream.__getitem__)
        batch, count = self.batches.pop(number), 0
        for record in batch.records[:most]:
            count += 1
            if (size := size - len(record) - ROW_BYTES) <= 0:
                break
        if rest := batch.records[count:]:
            self.batches[number] = Batch(batch.lane, batch.last, rest)
            batch = PartialBatch(batch.lane, batch.last, batch.records[:count], left=len(rest))
        self._virtual_time = self._sent_by_stream[number]
        self._sent_by_stream[number] += _cost(batch)
        return batch


def _cost(batch: Batch) -> int:
    return max(weight(batch.records), ROW_BYTES)


class Admission:
    """One thread offers it batches, and takes those that may be stored. Times are monotonic."""

    def __init__(self, quotas: Quotas, backpressure: Backpressure) -> None:
        self._quotas, self._backpressure = quotas, backpressure
        self._queues: dict[tuple[str, Lane], _LaneQueue] = {}
        self._offered: deque[Admitted] = deque()
        #: The lanes that wait for the reactor, by virtual time; and for their quota, by real time.
        self._for_reactor: list[tuple[float, int, _LaneQueue]] = []
        self._for_quota: list[tuple[float, int, _LaneQueue]] = []
        self._serials = itertools.count()
        #: Idle lanes save up nothing: one that returns starts from here.
        self._virtual_time = 0
        self._others_last_active = -math.inf
        self._admitted: list[Admitted] = []

    def is_waiting_for_reactor(self) -> bool:
        return bool(self._for_reactor)

    def pause(self, now: float) -> float:
        """The seconds until `admit` is worth calling again, if nothing else happens."""
        for_reactor = self._backpressure.pause(now) if self._for_reactor else math.inf
        return min(for_reactor, self._for_quota[0][0] - now if self._for_quota else math.inf)

    def offer(self, session: Session, batch: Batch) -> None:
        self._offered.append(Admitted(session, batch))

    def admit(self, now: float) -> list[Admitted]:
        """The batches and slices to store now. If a query fails, the next call returns them."""
        has_room = True
        while self._offered:
            has_room = has_room and self._backpressure.has_room_for_quiet()
            session, batch = self._offered.popleft()
            if session.open:
                self._sort(session, batch, now, has_room=has_room)
        while self._for_quota and self._for_quota[0][0] <= now:
            self._place(heapq.heappop(self._for_quota)[2], now)
        if self._for_reactor:
            self._admit_round(now)
        admitted, self._admitted = self._admitted, []
        return admitted

    def _sort(self, session: Session, batch: Batch, now: float, *, has_room: bool) -> None:
        if not (queue := self._queues.get(key := (session.minion, batch.lane))):
            queue = self._queues[key] = _LaneQueue(session, batch.lane)
        if queue.session is not session:
            # The new connection sends again what was not acknowledged.
            queue.session, queue.batches = session, {}
        cost, count = _cost(batch), len(batch.records)
        if (
            count <= _QUIET_RECORDS
            and (batch.lane == "urgent" or (has_room and cost <= _QUIET_BYTES))
            and queue.allowance.take(batch.stream().number, max(count, 1), now)
            and self._quotas.allows_at_once(session.minion, batch, now)
        ):
            if batch.lane == "events":
                self._backpressure.yield_to_quiet(now)
                if now - queue.last_busy >= _RECENT:
                    self._others_last_active = now
            self._backpressure.note_admitted(cost)
            self._admitted.append(Admitted(session, batch))
            return
        queue.add(batch)
        if not queue.has_place:
            self._place(queue, now)

    def _place(self, queue: _LaneQueue, now: float) -> None:
        """Put a lane in the heap of what it waits for, if it has batches."""
        if not queue.session.open:
            queue.batches.clear()
        queue.has_place = bool(queue.batches)
        if not queue.has_place:
            return
        if (due := self._quotas.open_at(queue.session.minion, queue.lane)) > now:
            heapq.heappush(self._for_quota, (due, next(self._serials), queue))
        else:
            queue.sent = max(queue.sent, self._virtual_time)
            heapq.heappush(self._for_reactor, (queue.sent, next(self._serials), queue))

    def _admit_round(self, now: float) -> None:
        busy = max(1, len(self._for_reactor) // len(LANES))
        others_active = now - self._others_last_active < _RECENT
        first = self._for_reactor[: len(LANES) + 1]
        alone = len({queue.session.minion for _, _, queue in first}) == 1
        size = self._backpressure.next_round(now, busy, others_active=others_active, alone=alone)
        if not size:
            return
        used, served = 0, []
        while self._for_reactor and used < size:
            queue = heapq.heappop(self._for_reactor)[2]
            minion, lane = queue.session.minion, queue.lane
            # A quota is charged at the commit, so a lane gets one slice in a round.
            served.append(queue)
            if queue.session.open and queue.batches and self._quotas.open_at(minion, lane) <= now:
                room = max(size - used, MIN_ROUND_BYTES)
                batch = queue.take_slice(room, self._quotas.slice_size(minion, lane))
                self._admitted.append(Admitted(queue.session, batch))
                self._virtual_time, queue.last_busy = queue.sent, now
                queue.sent += (cost := _cost(batch))
                used += cost
        for queue in served:
            self._place(queue, now)
        self._backpressure.end_round(now, used, more_wait=bool(self._for_reactor))
