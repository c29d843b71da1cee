"""Delivery from spool to log, with the network played by the test."""

import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.bus.wire import Batch
from sentinel.control.eventlog import log
from sentinel.core.spool import Spool, SpoolFull
from sentinel.core.store.schema import open_sqlite
from sentinel.master.intake import delivery, minion_records
from sentinel.model.records import Record, SpoolPosition

from support.peers import event

STEPS = ("write", "write", "deliver", "lose the batch", "lose the answer", "restart", "prune")


@given(st.lists(st.sampled_from(STEPS), max_size=30))
def test_every_event_arrives_once_and_in_order(store, steps):
    master, start = store, log.head(store)
    with master.transaction() as tx:
        tx.execute("DELETE FROM marks")
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_sqlite(Path(folder, "minion"), "minion")) as minion,
    ):
        spool, written, after = None, [], None
        for step in ("restart", *steps, "deliver"):
            if step == "restart":
                spool, after = Spool(minion, "web1", 1 << 20, Path(folder, "reserve")), None
            elif step == "write":
                written.append(str(len(written)))
                with minion.transaction() as tx:
                    spool.append(tx, "events", [event(written[-1])])
            elif step == "prune":
                spool.prune(keep=0)
            else:
                if after is None:
                    after = spool.resume(
                        "events", delivery.stored_positions(master, "web1").get("events")
                    )
                if not (outgoing := spool.read("events", after)):
                    continue
                if step != "lose the batch":
                    with master.transaction() as tx:
                        minion_records.store_records(
                            tx, "web1", Batch("events", outgoing.last, outgoing.records)
                        )
                after = outgoing.last.seq if step == "deliver" else None
                if after:
                    spool.acknowledge("events", after)
        assert [stored.tag for stored in log.read(master, start).events] == written
        assert spool.read("urgent", 0) is None


def fill(spool, count, size=10):
    with spool.ordinary() as tx:
        return spool.append(tx, "events", [event("t", {"x": "x" * size}) for _ in range(count)])


def notices(spool):
    return [
        msgspec.msgpack.decode(body, type=Record).data for body in spool.read("urgent", 0).records
    ]


def test_acknowledged_events_are_kept_for_a_time_and_a_later_gap_is_counted(spool):
    fill(spool, 10)
    epoch = spool.read("events", 0).last.epoch
    spool.acknowledge("events", 8)
    spool.prune(keep=3600)
    assert spool.resume("events", SpoolPosition(epoch, 3)) == 3
    spool.acknowledge("events", 8)
    spool.prune(keep=0)
    assert spool.resume("events", SpoolPosition(epoch, 3)) == 8
    assert [notice["records"] for notice in notices(spool)] == [5]


def test_a_full_spool_gives_up_acknowledged_events_first_and_still_takes_notices(spool):
    last = fill(spool, 9, size=100_000)
    with pytest.raises(SpoolFull):
        fill(spool, 2, size=100_000)
    spool.announce("still", {"heard": True})
    spool.acknowledge("events", 4)
    assert fill(spool, 2, size=100_000) == last + 2
    assert notices(spool) == [{"heard": True}]
