"""Many approvals of one rule and kind are one decision."""

import pytest

from sentinel.control import migrated_rows
from sentinel.control.guards.approval_storms import MAX_SINGLE
from sentinel.control.jobs.approval_queue import BATCH
from sentinel.core.store.schema import set_counter
from sentinel.model.errors import NoAnswer, Refused

from support.access import as_person
from support.api import API, Caller, new_token
from support.control import Control, address
from support.waiting import until

BLOCK = "do: {it: {local.firewall.block: [tgt: web1, arg: ['{{ data.address }}']]}}"


def asking(store, folder, people=1):
    rule = f"{{name: r, match: r, mode: approve, approval: {{people: {people}}}, {BLOCK}}}"
    return Control(store, folder, rule)


def blocked(control):
    return [job.args[0] for job in control.take_all()]


def test_a_storm_is_one_entry_and_one_ticket_and_can_be_looked_into(store, tmp_path):
    (control := asking(store, tmp_path)).attack("r", range(MAX_SINGLE))
    assert [each["storm"] for each in control.ask("approval.list")] == [None] * MAX_SINGLE
    control.attack("r", range(MAX_SINGLE, 250))
    (storm,) = control.ask("approval.list")
    assert storm["storm"] == {"approvals": 250, "actions": 250}
    inside = control.ask("approval.list", storm=storm["id"])
    assert [each["actions"][0]["arg"] for each in inside] == [[address(n)] for n in range(250)]
    control.write_alerts()
    titles = [each.data["title"].partition(":")[0] for each in control.events("/opened")]
    assert titles == ["Approval needed"] * MAX_SINGLE + ["Many approvals needed"]


def test_a_vote_covers_only_what_was_listed_and_is_still_waiting(store, tmp_path):
    (control := asking(store, tmp_path)).attack("r", range(30))
    (storm,) = control.ask("approval.list")
    one = control.ask("approval.list", storm=storm["id"])[7]
    control.ask("approval.decide", grants=False, ids=[one["id"]])
    control.attack("r", [30, 31])
    (done,) = control.ask("approval.decide", grants=True, ids=[storm["id"]], reason="a botnet")
    assert (done["state"], done["storm"]["voted"]) == ("granted", 29)
    assert blocked(control) == [address(n) for n in range(30) if n != 7]
    assert {each.data["votes"][0]["reason"] for each in control.events("/granted")} == {"a botnet"}
    assert len(control.ask("approval.list")) == 2
    for id in (storm["id"], storm["id"] + "0", "storm-x"):
        with pytest.raises(NoAnswer):
            control.ask("approval.decide", grants=True, ids=[id])


def test_each_approval_in_a_storm_needs_all_its_people(store, tmp_path):
    (control := asking(store, tmp_path, people=2)).attack("r", range(20))
    (seen_by_ann,) = control.ask("approval.list")
    (done,) = control.ask("approval.decide", grants=True, ids=[seen_by_ann["id"]])
    with pytest.raises(Refused, match="already"):
        control.ask("approval.decide", grants=True, ids=[seen_by_ann["id"]])
    assert (done["state"], blocked(control)) == ("pending", [])
    control.attack("r", [20])
    control.ask("approval.decide", "bob", grants=True, rule="r")
    assert blocked(control) == [address(n) for n in range(20)]
    assert [vote["user"] for vote in control.ask("approval.list")[0]["votes"]] == ["bob"]


def test_a_vote_that_is_cut_off_is_finished_by_the_master(store, tmp_path):
    (control := asking(store, tmp_path)).attack("r", range(BATCH + 50))
    replies = control.replies("approval.decide", grants=False, rule="r", progress=True)
    assert next(replies)["progress"] == {"done": BATCH, "total": BATCH + 50}
    replies.close()
    (restarted := asking(store, tmp_path)).submitter.approvals.finish_bulk_work(store)
    assert (len(restarted.events("/denied")), restarted.ask("approval.list")) == (BATCH + 50, [])
    assert (len(restarted.events("/expired/web1")), blocked(restarted)) == (BATCH + 50, [])


def test_rows_from_before_the_migration_are_listed_and_paused(store, tmp_path):
    rules = f"{{name: r, match: r, mode: approve, {BLOCK}}}\n---\n{{name: q, match: q, {BLOCK}}}"
    (control := Control(store, tmp_path, rules)).attack("r", range(12))
    control.attack("q", [100])
    with store.transaction() as tx:
        tx.execute("UPDATE outbox SET lane = '>', rule = '', subject = '', rank = 1")
        for id, seq in tx.query("SELECT id, seq FROM approvals"):
            earlier = "seq = 0, actions = 0, body = REPLACE(body, ?, '}')"
            tx.execute(f"UPDATE approvals SET {earlier} WHERE id = ?", f',"seq":{seq}}}', id)
        set_counter(tx, "migrated rows", 1)
    migrated_rows.complete(store)
    assert control.ask("approval.list")[0]["storm"] == {"approvals": 12, "actions": 12}
    assert (control.ask("rules.pause", rule="q")[0]["held"], blocked(control)) == (1, [])


@pytest.mark.backend("sqlite")
def test_a_storm_on_the_command_line_and_in_the_api(site):
    site.rule("{name: r, match: r, mode: approve, do: {it: caller.test.ping}}")
    site.start_master(api=API).ask("event.fire", events=[("r", {})] * 25)
    api = Caller(new_token(site))
    until(lambda: len(api.get("approvals")) == 25)
    (storm,) = api.get("approvals", storms="true")
    reply = api.send("GET", "approvals", 200, params={"storm": storm["id"], "limit": 20})
    rest = api.get("approvals", storm=storm["id"], cursor=reply.headers["Next-Cursor"])
    assert (len(reply.json()), len(rest)) == (20, 5)
    assert f"approval list --storm {storm['id']}" in site.cli("approval", "list").stdout
    assert len(site.json("approval", "list", "--storm", storm["id"])) == 25
    assert as_person(site, "ann", "approval", "grant", storm["id"])[0]["storm"]["voted"] == 25
    site.await_returns("test.ping", 25)


@pytest.mark.parametrize("operation", ["rules.pause", "rules.recall"])
def test_a_pause_stops_a_grant_that_is_being_applied(store, tmp_path, operation):
    (control := asking(store, tmp_path)).attack("r", range(3 * BATCH))
    (storm,) = control.ask("approval.list")
    replies = control.replies("approval.decide", ids=[storm["id"]], grants=True, progress=True)
    assert next(filter(None, replies))["progress"]["done"] == BATCH
    control.ask(operation)
    *_, answer = filter(None, replies)
    assert (answer["storm"]["left_out"], blocked(control)) == (2 * BATCH, [])


def test_a_vote_on_the_newest_approval_is_no_vote_on_its_storm(store, tmp_path):
    (control := asking(store, tmp_path, people=2)).attack("r", range(12))
    (storm,) = control.ask("approval.list")
    newest = control.ask("approval.list", storm=storm["id"])[-1]
    control.ask("approval.decide", ids=[newest["id"]], grants=True)
    (storm,) = control.ask("approval.list")
    assert storm["votes"] == []
    (answer,) = control.ask("approval.decide", ids=[storm["id"]], grants=True)
    assert answer["storm"]["voted"] == 11
