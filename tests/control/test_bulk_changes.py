"""Changes to many rows take many short transactions, and may be interrupted between them."""

import time
from itertools import islice

import pytest

from sentinel.cli import progress
from sentinel.control.findings import deadlines, finding_store, imports, risks
from sentinel.control.jobs import outbox
from sentinel.master.forwarders import records
from sentinel.master.reactor import windows
from sentinel.model.events import master_event
from sentinel.reactor.windows import Window

from support.control import Control


@pytest.fixture
def control(store, tmp_path):
    return Control(store, tmp_path, "")


def count(store, rows):
    return store.query(f"SELECT COUNT(*) FROM {rows}")[0][0]


def add_findings(store, number, **fields):
    one = finding_store.StoredFinding("", "scan", "h", "", "", "web1", *[""] * 4, 1, "", "", 0)
    rows = [one._replace(id=f"{n:06}", **fields) for n in range(number)]
    with store.transaction() as tx:
        tx.insert_many("findings", finding_store.COLUMNS, rows)


def test_an_interrupted_key_change_has_logged_just_the_keys_that_it_changed(control):
    with control.store.transaction() as tx:
        keys = [(f"{n + 9:064x}", f"new{n}", "unaccepted") for n in range(120)]
        tx.insert_many("keys", "public, minion, state", keys)
    keyring = control.services.keyring
    fingerprints = [key.view()["fingerprint"] for key in keyring.matching("new*")]
    replies = control.replies("key.change", act="accept", fingerprints=fingerprints)
    assert next(replies) == {"progress": {"done": 50, "total": 120}}
    replies.close()
    logged = {each.data["id"] for each in control.events("sentinel/key")}
    assert len(logged) == 50 and logged == keyring.accepted.keys() - {"web1"}
    replies = control.ask("key.change", act="accept", fingerprints=fingerprints)
    assert (len(progress.without_progress(replies)), len(keyring.accepted)) == (120, 121)


def test_a_decision_logs_each_batch_and_skips_a_finding_that_moved_meanwhile(control):
    add_findings(control.store, 600)
    replies = control.replies("vuln.accept", source="scan", reason="r", duration=60)
    assert next(replies) == {"progress": {"done": 250, "total": 600}}
    assert count(control.store, "findings WHERE accepted_by = 'ann'") == 250
    with control.store.transaction() as tx:
        tx.execute("UPDATE findings SET minion = 'other' WHERE id = '000599'")
    assert list(replies)[-1]["findings"] == 599
    assert [each.data["findings"] for each in control.events("/accepted")] == [250, 250, 99]
    assert control.ask("vuln.forget", source="scan", reason="r")[-1]["findings"] == 600
    assert count(control.store, "findings") == 0


def test_acceptances_expire_and_fixed_findings_are_pruned_in_batches(control):
    add_findings(control.store, 600, accepted_until=1, fixed=1)
    risks.expire(control.store)
    assert [each.data["findings"] for each in control.events("/expired")] == [250, 250, 100]
    finding_store.prune(control.store, 2)
    assert count(control.store, "findings") == 0


def test_an_interrupted_notice_of_deadlines_is_still_one_event(control, monkeypatch):
    add_findings(control.store, 1200, notice=1, deadline=2)
    answers = iter([False, True])
    monkeypatch.setattr(imports, "is_busy", lambda tx: next(answers, False))
    deadlines.announce(control.store)
    assert (count(control.store, "findings WHERE notice = 1"), control.events("/overdue")) == (
        700,
        [],
    )
    for _ in range(2):
        deadlines.announce(control.store)
    (event,) = control.events("/overdue")
    assert (event.data["findings"], event.data["high"]) == (1200, ["web1"])


def test_dead_letters_are_settled_in_batches_and_a_later_one_is_left(store):
    with store.transaction() as tx:
        records.add_dead_letters(tx, "siem", [(master_event("t", {}), "no") for _ in range(600)])
    assert list(records.settle_dead_letters(store, "siem", retry=True)) == [500, 100]
    assert count(store, "dead_letters WHERE again = 1") == 600
    clearing = records.settle_dead_letters(store, "siem", retry=False)
    assert list(islice(clearing, 1)) == [500]
    with store.transaction() as tx:
        tx.execute("UPDATE dead_letters SET time = time + 60")
    list(clearing)
    assert records.count_dead_letters(store, "siem") == 100


def test_postponing_windows_writes_none_but_those_that_would_still_be_due_too_soon(store):
    def save(**dues):
        memory = windows.LogBackedMemory(store)
        for key, due in dues.items():
            memory.save(("rule", key), Window(), 60, due)
        with store.transaction() as tx:
            memory.write(tx)

    save(soon=100, late=500)
    with store.transaction() as tx:
        windows.postpone(tx, 1000)
    assert store.query("SELECT due FROM windows ORDER BY due") == [(100,), (500,)]
    windows.postpone_until(store, 1200)
    save(new=1300)
    memory = windows.LogBackedMemory(store)
    assert (memory.has_due(1199), memory.has_due(1200)) == (False, True)
    dues = [(key, due) for (_, key), due in memory.due(time.time())]
    assert dues == [("soon", 1200), ("new", 1300), ("late", 1500)]


def test_a_release_of_everything_moves_no_job_and_the_oldest_go_first(store, tmp_path):
    block = "{local.firewall.block: [tgt: web1, arg: ['{{ data.address }}']]}"
    rules = [f"{{name: {name}, match: {name}, do: {{it: {block}}}}}" for name in "ab"]
    rules.append("{name: free, match: free, do: {it: {local.lease.release_all: [tgt: web1]}}}")
    control = Control(store, tmp_path, "\n---\n".join(rules))
    control.attack("a", range(250))
    control.attack("b", range(250, 260))
    control.fire("free", {})
    control.attack("a", [300])
    control.attack("b", [301])
    assert count(store, "outbox WHERE lane = '>'") == 1
    order = [job.cause.rule for job in control.take_all()]
    assert order == ["a"] * 250 + ["b"] * 10 + ["free", "a", "b"]
    assert outbox.count_open(store)["queued"] == 0


def test_progress_goes_to_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(progress, "REPORT_INTERVAL", -1)
    replies = [{"progress": {"done": 1000, "total": 2000}}, {"name": "siem"}]
    assert progress.without_progress(replies) == [{"name": "siem"}]
    assert capsys.readouterr() == ("", "1,000 of 2,000 done\n")
