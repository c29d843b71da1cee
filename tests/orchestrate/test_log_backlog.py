"""A flood of events does not hide from a run what it waits for."""

import pytest

from sentinel.control.eventlog import log
from sentinel.core.workers import Workers
from sentinel.model.events import NO_CAUSE
from sentinel.model.names import ADMIN
from sentinel.orchestrate import runs
from sentinel.orchestrate.service import Orchestrator

from support.control import Control


@pytest.mark.backend("sqlite")
def test_each_round_of_turns_reads_all_new_events(store, tmp_path):
    submitter = Control(store, tmp_path, "", ["web1"]).submitter
    orchestrator = Orchestrator(store, submitter, 600, Workers(), connected=())
    source = "steps: {rest: {pause: 1h}}"
    run = runs.Run(id="it", name="it", cause=NO_CAUSE, inputs={}, roles=(ADMIN,), source=source)
    with store.transaction() as tx:
        runs.begin(tx, run)
    while runs.get(store, "it").steps["rest"].state != "running":
        orchestrator.step()
    with store.transaction() as tx:
        for _ in range(5000):
            log.emit(tx, "flood", {})
        runs.cancel(tx, "it")
    orchestrator.step()
    assert runs.get(store, "it").state == "cancelled"
