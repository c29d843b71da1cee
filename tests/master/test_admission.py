"""Which batches are stored when. The tests play the reactor and the clock."""

import time
from collections import Counter
from types import SimpleNamespace

import pytest

from sentinel.bus import wire
from sentinel.bus.server import Session
from sentinel.core.config.settings import Quota
from sentinel.master.intake import delivery, quotas
from sentinel.master.intake.admission import Admission
from sentinel.master.intake.backpressure import Backpressure
from sentinel.model.records import STREAMS, SpoolPosition, Stream

pytestmark = pytest.mark.backend("sqlite")

RECORD = bytes(300)


def batch(stream, count, lane="events"):
    last = SpoolPosition("0" * 16, Stream(lane, stream).start + count)
    return wire.Batch(lane, last, [RECORD] * count)


class Master:
    """Stores what is admitted. Its reactor judges `speed` records a second."""

    def __init__(self, store, monkeypatch, speed=10_000, **quota):
        self.now, self.backlog, self.speed, self.longest_backlog = 1000.0, 0, speed, 0
        clock = SimpleNamespace(monotonic=lambda: self.now, time=time.time)
        monkeypatch.setattr(quotas, "time", clock)
        self._store, self._quotas = store, quotas.Quotas(store, Quota(**quota))
        reader = SimpleNamespace(query=lambda *_: [(self.backlog * quotas.weight([RECORD]),)])
        reader.commit_seconds = 0
        self._admission = Admission(self._quotas, Backpressure(reader))
        self._sessions, self._floods = {}, {}
        self.stored = Counter()

    def offer(self, minion, message):
        session = self._sessions.setdefault(minion, SimpleNamespace(minion=minion, open=True))
        self._admission.offer(session, message)

    def flood(self, minion, streams, size=400, lane="events"):
        """Each stream sends again as soon as its batch is acknowledged."""
        for stream in streams:
            self._floods[minion, Stream(lane, stream)] = batch(stream, size, lane)
            self.offer(minion, batch(stream, size, lane))

    def run(self, seconds, step=0.001):
        for _ in range(round(seconds / step)):
            self.now += step
            self.backlog = max(0, self.backlog - self.speed * step)
            if admitted := self._admission.admit(self.now):
                self._commit(admitted)
            self.longest_backlog = max(self.longest_backlog, self.backlog)

    def _commit(self, admitted):
        with self._store.transaction() as tx:
            for session, each in admitted:
                self._quotas.charge(tx, session.minion, each)
        for session, each in admitted:
            self.backlog += len(each.records)
            self.stored[key := (session.minion, each.stream())] += len(each.records)
            if key in self._floods and delivery.acknowledgement(each):
                self.offer(session.minion, self._floods[key])

    def total(self, minion):
        return sum(count for (name, _), count in self.stored.items() if name == minion)


@pytest.fixture
def new_master(store, monkeypatch):
    return lambda **options: Master(store, monkeypatch, **options)


@pytest.mark.parametrize("speed", [1000, 30_000])
@pytest.mark.parametrize("lane", STREAMS)
def test_by_default_a_busy_minion_gets_all_that_the_reactor_can_take(new_master, speed, lane):
    master = new_master(speed=speed)
    master.flood("busy", [1], lane=lane)
    master.run(2)
    assert master.total("busy") > 0.9 * 2 * speed
    assert master.longest_backlog / speed < 0.1


@pytest.mark.parametrize("size", [1, 400])
def test_more_streams_win_no_larger_share(new_master, size):
    master = new_master()
    master.flood("many", range(STREAMS["events"]), size)
    master.flood("one", [1])
    master.run(2)
    assert master.total("many") < 1.2 * master.total("one")


def test_the_streams_of_one_minion_share_alike(new_master):
    master = new_master()
    master.flood("web1", [1], 500)
    master.flood("web1", [2], 100)
    master.run(2)
    first, second = master.stored.values()
    assert first == pytest.approx(second, rel=0.2)


@pytest.mark.parametrize("quota", [{}, {"rate": 50, "burst": 100}, {"storage": 200_000}])
@pytest.mark.parametrize("lane", STREAMS)
@pytest.mark.parametrize("size", [1, 400])
def test_a_quiet_stream_waits_for_no_flood_and_no_quota(new_master, quota, lane, size):
    master = new_master(**quota)
    master.flood("web1", [0], size, lane)
    master.flood("other", [0], size, lane)
    master.run(0.5)
    master.offer("web1", batch(1, 5, lane))
    master.run(0.001)
    assert master.stored["web1", Stream(lane, 1)] == 5


@pytest.mark.parametrize("size", [1, 16, 400])
@pytest.mark.parametrize("quota", [{"rate": 100, "burst": 100}, {"storage": 50_000, "period": 1}])
def test_more_streams_win_no_more_quota(new_master, size, quota):
    master = new_master(**quota)
    master.flood("many", range(STREAMS["events"]), size)
    master.run(5, step=0.004)
    before = master.total("many")
    master.run(8, step=0.004)
    # Against the rate, a batch counts as at least two records.
    counted = (master.total("many") - before) * (2 if size == 1 and "rate" in quota else 1)
    assert counted == pytest.approx(100 * 8, rel=0.15)


def test_constant_quiet_events_leave_a_busy_minion_most_of_the_rest(new_master):
    master = new_master()
    master.flood("busy", [1])
    for number in range(2000):
        master.offer(f"quiet{number % 100}", batch(1, 1))
        master.run(0.001)
    assert master.stored.total() - master.total("busy") == 2000
    assert master.total("busy") > 0.6 * (2 * master.speed - 2000)


def test_a_stuck_reactor_slows_intake_and_does_not_stop_it(new_master):
    master = new_master(speed=0)
    master.flood("busy", [1])
    master.run(3.5, step=0.01)
    assert 2 * 400 < master.total("busy") <= 4 * 400
    master.backlog = 1_000_000
    for _ in range(20_000):
        master.offer(f"quiet{len(master._sessions)}", batch(1, 1))
    master.offer("web1", batch(0, 1, "urgent"))
    master.run(0.01, step=0.01)
    assert master.total("web1") == 1, "a return does not wait for the reactor"
    assert master.stored.total() < 10_000, "small batches must not add up without end"


def test_each_stream_has_one_credit_and_each_lane_one_for_a_large_batch():
    session = Session(None)
    assert session.spend_credit(batch(1, 1)), "there is none before the welcome"
    session.grant_credit(wire.Welcome(wire.VERSION, {}, []))
    attempts = [batch(1, 500), batch(1, 1), batch(2, 500), batch(2, 1), batch(0, 500, "urgent")]
    refused = [session.spend_credit(each) for each in attempts]
    assert refused == [None, "events 1", "events", None, None]
    session.grant_credit(delivery.acknowledgement(batch(1, 500)))
    assert session.spend_credit(batch(3, 500)) is None
