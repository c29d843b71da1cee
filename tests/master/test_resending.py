"""After a reconnect, new jobs take turns with the unanswered jobs that are sent again."""

import pytest

from sentinel.control.jobs import outbox
from sentinel.master.intake import delivery

from support.control import Control, address

BLOCK = "do: {it: {local.firewall.block: [tgt: web1, arg: ['{{ data.address }}']]}}"
RULES = "\n---\n".join(f"{{name: {name}, match: {name}, {BLOCK}}}" for name in ("flood", "ssh"))


@pytest.fixture
def control(store, tmp_path):
    control = Control(store, tmp_path, RULES)
    control.attack("flood", range(700))
    return control


def reconnect(control):
    """All that a new connection is sent, if the minion takes each page and answers nothing."""
    cursors, sent = {"web1": delivery.JobCursor()}, []
    while page := delivery.next_jobs(control.store, cursors).get("web1"):
        sent += page
        with control.store.transaction() as tx:
            outbox.mark_delivered(tx, [(each.job.jid, "web1") for each in page])
    return sent


def places(sent):
    return {(each.job.function, *each.job.args): n for n, each in enumerate(sent)}


def test_a_new_block_and_a_release_wait_for_one_page_and_are_not_doubtful(control):
    control.take_all()
    control.attack("ssh", [900])
    control.run("lease.release", address(901))
    sent = reconnect(control)
    assert [each.doubtful for each in sent] == [True] * 200 + [False] * 2 + [True] * 500
    assert [each.job.args for each in sent if each.doubtful] == [[address(n)] for n in range(700)]


def test_a_new_job_follows_the_unanswered_ones_that_it_depends_on(control):
    last = control.take_all()[-1]
    control.attack("flood", [900])
    control.run("lease.release", address(300))
    control.run("saltutil.kill_job", last.jid)
    control.run("lease.release_all")
    place = places(sent := reconnect(control))
    assert place["firewall.block", address(300)] < place["lease.release", address(300)] == 400
    assert len(sent) == 704 and place["firewall.block", address(699)] == 700


def test_all_that_was_queued_for_a_restored_minion_is_doubtful_even_after_a_crash(control):
    with control.store.transaction() as tx:
        outbox.assume_delivered(tx, "web1")
    assert outbox.count_open(control.store) == {"queued": 700, "delivered": 0}
    control.attack("flood", [900])
    assert [each.doubtful for each in reconnect(control)] == [True] * 700 + [False]
    assert control.store.query("SELECT name FROM counters WHERE name LIKE 'restored %'") == []
