"""What a beacon cannot read or parse is reported, and it goes on."""

import msgspec
import pytest

from sentinel.beacons.context import BeaconContext
from sentinel.beacons.runner import BeaconRunner
from sentinel.core.spool import Spool
from sentinel.model.records import Stream
from sentinel.plugin.beacons import Finding, FollowLog, Parser

from support.site import append
from support.waiting import until


class Numbers(Parser):
    def __init__(self, stored):
        pass

    def memory(self):
        return None

    def parse(self, line, now):
        return [Finding("number", {"n": int(line.text)}, None)]


@pytest.fixture
def log(tmp_path):
    append(tmp_path / "log", "0")
    return tmp_path / "log"


def start(store, spool, log):
    beacon = FollowLog(str(log), Numbers)
    runner = BeaconRunner(BeaconContext(store, "web1", "numbers", log.parent), spool, beacon)
    assert runner.started.wait(30)
    return runner


def spooled(spool, lane, ending):
    outgoing = spool.read(lane, Stream(lane, 1 if lane == "events" else 0).start)
    records = map(msgspec.msgpack.decode, outgoing.records if outgoing else ())
    return [record["data"] for record in records if record["tag"].endswith(ending)]


def test_a_line_that_breaks_the_parser_is_set_aside(minion_store, spool, log, cleanup):
    cleanup.callback(start(minion_store, spool, log).stop)
    append(log, "1", "two", "3")
    assert until(lambda: spooled(spool, "events", "number")) == [{"n": 1}, {"n": 3}]
    assert [loss["line"] for loss in spooled(spool, "urgent", "lost")] == ["two"]


def test_many_lines_that_break_the_parser_make_few_notices(minion_store, spool, log, cleanup):
    cleanup.callback(start(minion_store, spool, log).stop)
    append(log, *(f"word{n % 50}" for n in range(500)), "1")
    until(lambda: spooled(spool, "events", "number"))
    losses = spooled(spool, "urgent", "lost")
    assert (len(losses), sum(loss["lines"] for loss in losses)) == (11, 500)


def test_a_loss_is_reported_even_if_the_spool_is_full(minion_store, tmp_path, log):
    spool = Spool(minion_store, "web1", 1, tmp_path / "reserve")
    runner = start(minion_store, spool, log)
    append(log, "1")
    until(lambda: spooled(spool, "events", "number"))
    runner.stop()
    log.unlink()
    append(log, "2")
    start(minion_store, spool, log).stop()
    (loss,) = spooled(spool, "urgent", "lost")
    assert "replaced unseen" in loss["reason"]
