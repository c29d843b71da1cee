"""Transactions, migrations, the log, cursors and retention."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentinel.bus.keys import MasterKeys
from sentinel.control.eventlog import cursors, log, retention
from sentinel.control.jobs.approval_queue import ApprovalQueue
from sentinel.control.jobs.holds import Guards
from sentinel.core.backoff import retry_delay
from sentinel.core.config.settings import MasterSettings
from sentinel.core.store.connection import StoreFull
from sentinel.core.workers import Workers
from sentinel.master.reactor import windows
from sentinel.master.retention import Retention
from sentinel.master.tickets.ticket_store import Tickets
from sentinel.model.events import Event, master_event
from sentinel.model.names import new_id

pytestmark = pytest.mark.empty_database


def add(store, *events):
    with store.transaction() as tx:
        for event in events:
            log.append(tx, event)


def tags(store):
    with closing(log.Follower(store, 0)) as follower:
        return [event.tag for page in iter(lambda: follower.take(0), []) for event in page]


def test_a_burst_shares_commits_and_a_failure_takes_back_only_its_own_work(store, monkeypatch):
    commits, commit = [], store._writer.commit

    def slow_commit(notices):
        commits.append(time.sleep(0.005))
        commit(notices)

    monkeypatch.setattr(store._writer, "commit", slow_commit)

    def work(n):
        with suppress(KeyError), store.transaction() as tx:
            log.append(tx, event := master_event(str(n), {}))
            tx.flush()
            if n % 5 == 0:
                raise KeyError
        return bool(log.by_id(store, [event.id]))

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(400))) == [n % 5 != 0 for n in range(400)]
    assert len(tags(store)) == 320
    assert len(commits) < 160


def refuse(store, backend, operation, condition):
    """Make the database fail each such change to the log, with PostgreSQL's `condition`."""
    with store.transaction() as tx:
        body = "BEGIN SELECT RAISE(ABORT, 'no'); END"
        if backend == "postgres":
            fail = f"BEGIN RAISE {condition}; END"
            tx.execute(f"CREATE FUNCTION f() RETURNS trigger AS '{fail}' LANGUAGE plpgsql")
            body = "EXECUTE FUNCTION f()"
        which = "WHEN (new.tag = 'lost')" if operation == "INSERT" else ""
        tx.execute(f"CREATE TRIGGER t BEFORE {operation} ON events FOR EACH ROW {which} {body}")


def test_a_full_store_says_so_and_works_again_afterwards(store, backend):
    if backend == "postgres":
        refuse(store, backend, "INSERT", "disk_full")  # The fault test fills a real disk.
    else:
        with store.transaction() as tx:
            tx.query("PRAGMA max_page_count = 60")
    with pytest.raises(StoreFull):
        add(store, master_event("lost", {"x": "x" * 500_000}))
    add(store, master_event("kept", {}))
    assert tags(store) == ["kept"]


def test_a_cursor_has_one_owner(store):
    earlier, later = cursors.claim(store, "c"), cursors.claim(store, "c")
    with store.transaction() as tx:
        moves = [earlier.advance(tx, 0, 5), later.advance(tx, 0, 7), later.advance(tx, 0, 9)]
    assert (moves, later.stored(store)) == ([False, True, False], 7)
    with pytest.raises(cursors.CursorTaken):
        earlier.stored(store)


def test_a_reader_never_skips_an_event_that_commits_late(open_store):
    slow, quick, reader = open_store(), open_store(), open_store()
    with closing(log.Follower(reader, 0)) as follower, ThreadPoolExecutor(1) as pool:
        with slow.transaction() as tx:
            log.append(tx, master_event("slow", {}))
            tx.flush()
            overtaking = pool.submit(add, quick, master_event("quick", {}))
            assert not wait([overtaking], timeout=0.3).done
            assert follower.take(0) == []
        overtaking.result()
        assert [event.tag for event in follower.take(0)] == ["slow", "quick"]


def test_many_writers_give_a_reader_every_event_once(open_store):
    def write_events(store):
        for _ in range(100):
            add(store, master_event("t", {}))

    reader, seen = open_store(), []
    with closing(log.Follower(reader, 0)) as follower, ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write_events, open_store()) for _ in range(4)]
        while not all(writer.done() for writer in writers):
            seen += follower.take(0.001)
        seen += follower.take(0)
    assert len(seen) == len({event.id for event in seen}) == 400


@pytest.mark.backend("postgres")
def test_a_commit_elsewhere_wakes_a_reader_that_asks_nothing_meanwhile(open_store, cleanup):
    writer, reader, workers = open_store(), open_store(), Workers()
    cleanup.callback(workers.stop)
    heard = queue.Queue()
    reader.listen("topic", heard.put)
    reader.watch(workers)
    assert heard.get(timeout=30) is None  # Anything may have changed before it listened.
    for keys, expected in ((["a'b"], {"a'b"}), (map(str, range(5000)), None)):
        with writer.transaction() as tx:
            for key in keys:
                tx.notify("topic", key)
        assert heard.get(timeout=30) == expected


@given(st.text(), st.floats(0, 2e11))
@settings(max_examples=50)
def test_any_text_and_time_come_back_exactly(store, text, instant):
    add(store, event := Event(new_id(), "t?%s$1", instant, "web1", {text: text}, instant))
    assert log.by_id(store, [event.id]) == [event]


def received_at(instant):
    return Event(new_id(), str(instant), instant, "web1", {"filler": "x" * 800}, instant)


def test_age_waits_for_a_cursor_and_size_says_what_it_missed(store):
    events = [received_at(n) for n in range(100)]
    add(store, *events)
    with store.transaction() as tx:
        tx.execute("INSERT INTO cursors VALUES ('slow', ?, 1)", log.position_of(tx, events[29].id))
    retention.prune(store, oldest=10, size=1 << 30)
    assert tags(store)[0] == "10"
    retention.prune(store, oldest=90, size=1 << 30)
    assert tags(store)[0] == "30"
    retention.prune(store, oldest=0, size=20_000)
    *kept, notice = log.read(store, 0).events
    assert 18 <= len(kept) <= 20
    assert notice.data == {"cursor": "slow", "events": 70 - len(kept), "reason": "keep_events_size"}


def test_failed_pruning_raises_one_alert(store, backend, tmp_path):
    add(store, received_at(1))
    refuse(store, backend, "DELETE", "io_error")
    holder = ApprovalQueue(Guards(MasterSettings(), list), print)
    housekeeping = Retention(
        store, MasterSettings(), Tickets(store, ()), holder, MasterKeys(tmp_path)
    )
    for _ in range(3):
        housekeeping.step()
    assert tags(store) == ["1", "sentinel/master/pruning/failed"]


def test_windows_are_bounded_per_rule_and_an_eviction_is_reported(store):
    soon = time.time() + 100
    rows = [("busy", str(n), soon + n, "{}") for n in range(10)]
    with store.transaction() as tx:
        tx.execute_many(
            "INSERT INTO windows (rule, key, expires, state) VALUES (?, ?, ?, ?)",
            [*rows, ("quiet", "k", soon, "{}"), ("idle", "k", 1, "{}")],
        )
    windows.prune(store, max_keys=2)
    assert sorted(store.query("SELECT rule, key FROM windows")) == [
        ("busy", "8"),
        ("busy", "9"),
        ("quiet", "k"),
    ]
    assert [event.data["windows"] for event in log.read(store, 0).events] == [8]


def test_retries_back_off_and_spread_out():
    first, late = ([retry_delay(failures, 0.1, 5) for _ in range(1000)] for failures in (1, 1000))
    assert max(first) <= 0.2 < min(late) <= max(late) <= 5
    in_the_busiest_tenth_of_a_second = max(
        sum(int(wait * 10) == n for wait in late) for n in range(50)
    )
    assert in_the_busiest_tenth_of_a_second < 100
