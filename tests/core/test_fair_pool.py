"""Sources of jobs take turns, each keeps its own order, and their results share commits."""

import random
import threading

import pytest

from sentinel.core.jobs.fair_pool import PAGE, FairPool, Waiting
from sentinel.core.jobs.result_writer import ResultWriter
from sentinel.core.store.connection import StoreFull
from sentinel.core.workers import Workers
from sentinel.model.jobs import Result

from support.waiting import until


@pytest.fixture
def new_pool(cleanup):
    def new(stored, width, run, batch=1):
        cleanup.callback((workers := Workers()).stop)

        def fetch(after):
            return [Waiting(*each) for each in list(enumerate(stored, 1))[after : after + PAGE]]

        (pool := FairPool("test", width, workers, fetch, run, batch)).wake()
        return pool

    return new


@pytest.mark.parametrize("seed", range(5))
def test_each_job_runs_once_in_its_sources_order_and_none_waits_for_a_flood(new_pool, seed):
    rng, ran = random.Random(seed), []
    stored = ["flood"] * (2 * PAGE) + rng.choices(["flood", "a", "b", ""], k=30)
    batch = rng.choice([1, 7])
    new_pool(stored, 1, ran.extend, batch)
    until(lambda: len(ran) == len(stored))
    for source in set(stored):
        in_order = [seq for seq, each in enumerate(stored, 1) if each == source]
        assert [seq for seq in ran if stored[seq - 1] == source] == in_order
        assert source == "flood" or ran.index(in_order[-1]) < 4 * batch * len(in_order)


def test_a_source_whose_jobs_hang_leaves_a_thread_for_another(new_pool, cleanup):
    stored, started, gate = ["flood"] * 50, [], threading.Event()
    cleanup.callback(gate.set)
    pool = new_pool(stored, 3, lambda seqs: (started.extend(seqs), gate.wait()))
    until(lambda: len(started) == 3)
    stored.append("person")
    pool.wake()
    until(lambda: 51 in started)
    assert sorted(started) == [1, 2, 3, 51]


def test_results_share_commits_outlast_a_failure_and_are_written_at_a_stop():
    workers, batches, failures = Workers(), [], [StoreFull("full")]

    def store(results):
        if failures:
            raise failures.pop()
        batches.append(list(results))

    (writer := ResultWriter(workers, store)).start()
    for number in range(300):
        writer.add({str(number): Result(number)})
    assert "299" in writer or "299" in batches[-1]
    workers.stop()
    writer.add({"late": Result(None)})
    assert {jid for batch in batches for jid in batch} == {*map(str, range(300)), "late"}
    assert len(batches) < 100
