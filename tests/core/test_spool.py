"""Delivery from spool to log, with the network played by the test."""

import tempfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.bus import wire
from sentinel.control.eventlog import log
from sentinel.core import spool_streams
from sentinel.core.spool import Spool, SpoolFull
from sentinel.core.spool_batches import BATCH_BYTES
from sentinel.core.store.postgres_store import PostgresStore
from sentinel.core.store.schema import migrate, migrations_of, open_sqlite, open_unmigrated, up_to
from sentinel.master.intake import delivery, minion_records
from sentinel.minion.spool_sender import SpoolSender
from sentinel.model.records import STREAMS, Record, SpoolPosition, Stream

from support.peers import event

BEACONS = (None, "a", "b")
FAULTS = ("lose the batch", "lose the answer", "restart", "prune", "change the master's release")
STEPS = (*BEACONS, *BEACONS, "deliver one", "deliver one", "deliver all", *FAULTS)
EVENTS = Stream("events")


def connect(spool, marks=(), version=wire.VERSION):
    return SpoolSender(spool, wire.Welcome(version, dict(marks), []), lambda _: None)


def acknowledge(sender, batch):
    sender.acknowledge(wire.Stored(batch.lane, batch.last.seq))


def tags(batch):
    return [msgspec.msgpack.decode(body, type=Record).tag for body in batch.records]


class Network:
    """Carries a spool's batches to a master of either protocol version."""

    def __init__(self, master, spool, version):
        self.master, self.version, self.in_flight = master, version, []
        self.sender = SpoolSender(
            spool, delivery.welcome(master, "web1", wire.Hello(version, 5)), lambda _: None
        )

    def deliver_latest(self, *, stored=True, answered=True):
        self.in_flight += self.sender.batches()
        if not self.in_flight:
            return False
        assert self.version > 1 or len({b.lane for b in self.in_flight}) == len(self.in_flight)
        batch = self.in_flight.pop()
        if stored:
            with self.master.transaction() as tx:
                if self.version == 1:  # It keeps one mark for each lane.
                    tx.execute("DELETE FROM marks WHERE lane = ?", batch.lane)
                minion_records.store_records(tx, "web1", minion_records.parse_batch("web1", batch))
        if answered:
            acknowledge(self.sender, batch)
        return True


@given(st.lists(st.sampled_from(STEPS), max_size=40), st.sampled_from((1, 2)))
def test_every_event_arrives_once_and_in_its_beacons_order(store, steps, version):
    master, start = store, log.head(store)
    with master.transaction() as tx:
        tx.execute("DELETE FROM marks")
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_sqlite(Path(folder, "minion"), "minion")) as minion,
    ):
        spool = network = None
        written = {str(beacon): [] for beacon in BEACONS}
        for number, step in enumerate(("restart", *steps, "deliver all")):
            if step in BEACONS:
                written[str(step)].append(number)
                with minion.transaction() as tx:
                    spool.append(tx, "events", [event(str(step), {"n": number})], beacon=step)
            elif step == "prune":
                spool.prune(keep=0)
            elif step == "restart":
                spool, network = Spool(minion, "web1", 1 << 20, Path(folder, "reserve")), None
            elif step == "change the master's release":
                version, network = 2, None
            else:
                network = network or Network(master, spool, version)
                is_fault = step in FAULTS
                network.deliver_latest(stored=step != "lose the batch", answered=not is_fault)
                while step == "deliver all" and network.deliver_latest():
                    pass
                network = None if is_fault else network
        arrived = {name: [] for name in written}
        for each in log.read(master, start).events:
            arrived[each.tag].append(each.data["n"])  # A notice of a loss would have another tag.
        assert arrived == written
        assert spool.depth() == 0


def fill(spool, count, size=10, beacon=None, lane="events", **options):
    with spool.ordinary() as tx:
        records = [event(beacon or "t", {"x": "x" * size}) for _ in range(count)]
        return spool.append(tx, lane, records, beacon=beacon, **options)


def notices(spool):
    return [
        msgspec.msgpack.decode(body, type=Record).data for body in spool.read("urgent", 0).records
    ]


def test_acknowledged_events_are_kept_for_a_time_and_a_later_gap_is_counted(spool):
    fill(spool, 10)
    epoch = spool.read("events", 0).last.epoch
    spool.acknowledge("events", 8)
    spool.prune(keep=3600)
    spool.resume({EVENTS: SpoolPosition(epoch, 3)})
    assert spool.unacknowledged()[EVENTS] == 3
    spool.acknowledge("events", 8)
    spool.prune(keep=0)
    spool.resume({EVENTS: SpoolPosition(epoch, 3)})
    assert spool.unacknowledged()[EVENTS] == 8
    assert [notice["records"] for notice in notices(spool)] == [5]


def test_a_full_spool_gives_up_acknowledged_events_first_and_still_takes_notices(spool):
    last = fill(spool, 9, size=100_000)
    with pytest.raises(SpoolFull):
        fill(spool, 2, size=100_000)
    spool.announce("still", {"heard": True})
    spool.acknowledge("events", 4)
    assert fill(spool, 2, size=100_000) == last + 2
    assert notices(spool) == [{"heard": True}]


def test_a_quiet_beacon_has_room_and_credit_while_another_has_used_up_both(spool):
    with pytest.raises(SpoolFull):
        while True:
            fill(spool, 100, size=100, beacon="loud")
    sender = connect(spool)
    (unanswered,) = sender.batches()
    fill(spool, 5, beacon="quiet")
    assert [tags(each) for each in sender.batches()] == [["quiet"] * 5]
    acknowledge(sender, unanswered)
    assert [set(tags(each)) for each in sender.batches()] == [{"loud"}]


def test_more_beacons_share_the_streams_and_the_size_limit(spool, minion_store):
    for number in range(100):
        with suppress(SpoolFull):
            fill(spool, 1, size=15_000, beacon=f"b{number}")
    counts = spool_streams.all_counts(minion_store)
    assert len(counts) == STREAMS["events"] - 1
    assert 1 << 19 < sum(each.size for each in counts.values()) <= 1 << 20


def test_large_records_take_turns_and_do_not_hold_up_small_ones(spool):
    for beacon in "ab":
        fill(spool, 2, size=BATCH_BYTES + 1, beacon=beacon)
    fill(spool, 1, beacon="small")
    sender, rounds = connect(spool), []
    while batches := list(sender.batches()):
        rounds.append([tag for batch in batches for tag in tags(batch)])
        for batch in batches:
            acknowledge(sender, batch)
    assert [len(each) for each in rounds] == [2, 1, 1, 1]
    assert "small" in rounds[0]
    assert "".join(tag for each in rounds for tag in each if tag != "small") in ("abab", "baba")


@pytest.mark.parametrize(("backlog", "batches"), [(3, [4]), (5000, [1, 500])])
def test_an_urgent_record_overtakes_only_a_backlog(spool, minion_store, backlog, batches):
    fill(spool, backlog, lane="urgent")
    seq = fill(spool, 1, size=7, lane="urgent", may_overtake=True)
    assert sorted(len(each.records) for each in connect(spool).batches()) == batches
    assert spool.record(minion_store, "urgent", seq).data == {"x": "x" * 7}


def test_a_stream_whose_counts_are_lost_is_still_sent(spool, minion_store):
    fill(spool, 3, beacon="a")
    with minion_store.transaction() as tx:
        tx.execute("DELETE FROM lanes")
    assert [tags(each) for each in connect(spool).batches()] == [["a"] * 3]


def test_a_spool_from_before_streams_opens_whole_and_is_sent_first(tmp_path, cleanup):
    steps, bodies = migrations_of("minion"), [msgspec.msgpack.encode(event(t)) for t in "xyz"]
    store = cleanup.enter_context(closing(open_unmigrated(tmp_path / "minion")))
    migrate(store, up_to(steps, 5, ""))
    with store.transaction() as tx:
        for seq, body in enumerate(bodies, 1):
            row = seq, "e" * 16, zlib.crc32(body), body
            tx.execute("INSERT INTO spool VALUES ('events', ?, ?, ?, ?)", *row)
        tx.execute("INSERT INTO lanes VALUES ('events', 3, 0, 0, ?)", sum(map(len, bodies)))
    migrate(store, steps, copied=5)
    fill(spool := Spool(store, "web1", 1 << 20, tmp_path / "reserve"), 1, beacon="later")
    sender = connect(spool, {"events": SpoolPosition("e" * 16, 1)})
    (earlier,) = sender.batches()
    assert tags(earlier) == ["y", "z"]
    acknowledge(sender, earlier)
    assert [tags(each) for each in sender.batches()] == [["later"]]


@pytest.mark.empty_database
def test_marks_from_before_streams_are_kept(store_url, tmp_path, cleanup):
    store = open_unmigrated(tmp_path / "db") if store_url == "sqlite" else PostgresStore(store_url)
    steps, of_a_later_minion = migrations_of("master"), Stream("events", 3).start + 9
    migrate(cleanup.enter_context(closing(store)), up_to(steps, 23, ""))
    store.require_format(0)
    with store.transaction() as tx:
        for lane, seq in (("urgent", 7), ("events", of_a_later_minion)):
            tx.execute("INSERT INTO marks VALUES ('web1', ?, ?, ?)", lane, "e" * 16, seq)
    migrate(store, steps, copied=23)
    marks = delivery.welcome(store, "web1", wire.Hello(wire.VERSION, 5)).all_marks()
    expected = {Stream("urgent"): 7, Stream("events", 3): of_a_later_minion}
    assert {stream: mark.seq for stream, mark in marks.items()} == expected
