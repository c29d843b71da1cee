"""Targets by pillar are resolved outside transactions, and keep no other rule waiting."""

import threading
import time

import pytest

from sentinel.control.guards import pauses_and_silences
from sentinel.control.jobs import outbox
from sentinel.master.reactor import unresolved_actions
from sentinel.master.reactor.rule_distribution import RuleDistributor
from sentinel.master.reactor.unresolved_actions import TargetResolver

from support.control import Control, address
from support.waiting import until

ARGUMENT = "arg: ['{{ data.address }}']"
BY_ID = f"do: {{it: {{local.firewall.block: [tgt: web1, {ARGUMENT}]}}}}"
BY_PILLAR = f"do: {{it: {{local.firewall.block: [tgt: 'role:db', tgt_type: pillar, {ARGUMENT}]}}}}"
RULES = f"{{name: slow, match: slow, {BY_PILLAR}}}\n---\n{{name: ssh, match: ssh, {BY_ID}}}"


class Pillar:
    """Gives db1 the role db, and fails if it is asked inside a transaction."""

    def __init__(self, control):
        self._store, self.rendered, self.role = control.store, [], "db"
        self.may_answer = threading.Event()
        self.may_answer.set()
        control.submitter.fleet.pillar_of = self._render

    def _render(self, member):
        assert self.may_answer.wait(60)
        writer = threading.Thread(target=self._write, daemon=True)
        writer.start()
        writer.join(30)
        assert not writer.is_alive()
        self.rendered.append(member.id)
        return {"role": self.role if member.id == "db1" else "web"}

    def _write(self):
        with self._store.transaction():
            pass


@pytest.fixture
def control(store, tmp_path):
    return Control(store, tmp_path, RULES, ["db1", "web1"])


def resolve(control):
    TargetResolver(control.store, control.submitter).step()


def test_the_reactor_goes_on_and_the_target_is_resolved_once_for_many_actions(control):
    pillar = Pillar(control)
    control.attack("slow", range(3))
    control.attack("ssh", [9])
    assert (len(control.take_all()), control.take_all("db1"), pillar.rendered) == (1, [], [])
    fired_by = time.time()
    resolve(control)
    resolve(control)
    (page,) = outbox.queued_for_each(control.store, ["db1"]).values()
    assert all(each.created < fired_by for each in page)
    jobs = control.take_all("db1")
    assert [(job.args, job.from_event) for job in jobs] == [
        ([address(n)], ["address"]) for n in range(3)
    ]
    assert pillar.rendered == ["db1", "web1"]


def test_an_action_is_held_if_its_rule_is_recalled_while_it_waits(control):
    Pillar(control)
    control.attack("slow", [1])
    control.ask("rules.recall", rule="slow")
    resolve(control)
    assert control.take_all("db1") == []
    assert [each["why"] for each in control.ask("approval.list")] == ["recalled by ann"]


def test_no_match_and_too_many_waiting_are_refusals(control, monkeypatch):
    Pillar(control).role = "other"
    monkeypatch.setattr(unresolved_actions, "MAX_PER_RULE", 1)
    control.attack("slow", [1, 2])
    resolve(control)
    too_many, no_match = (each.data["reason"] for each in control.events("/slow/refused"))
    assert "wait for their targets" in too_many and "no accepted minion matches" in no_match


def test_a_scope_by_pillar_is_checked_off_the_reactor_for_the_targets_only(store, tmp_path):
    role = "{members: ['rule:ssh'], allow: [firewall.block], minions: 'I@role:db'}"
    control = Control(store, tmp_path, RULES, ["db1", "web1"], f"roles: {{narrow: {role}}}")
    pillar = Pillar(control)
    control.attack("ssh", [1])
    resolve(control)
    (refusal,) = control.events("/ssh/refused")
    assert "may not run firewall.block on web1" in refusal.data["reason"]
    assert pillar.rendered == ["web1"]


def test_work_that_meets_a_slow_target_starts_its_transaction_again(control):
    Pillar(control)
    fleet = control.submitter.fleet

    def work(tx):
        tx.execute("INSERT INTO counters VALUES ('once', 1)")
        return [fleet.resolve(f"role:{role}", "pillar") for role in ("db", "web")]

    assert fleet.in_transaction(control.store, work) == [["db1"], ["web1"]]


def test_a_rule_for_minions_by_pillar_uses_its_last_answer_while_pillar_hangs(store, tmp_path):
    control = Control(store, tmp_path, f"{{name: r, match: r, minions: 'I@role:web', {BY_ID}}}")
    pillar = Pillar(control)
    control.attack("r", [1])
    pillar.may_answer.clear()
    control.attack("r", [2])
    assert (len(control.take_all()), pillar.rendered) == (2, ["web1"])
    pillar.may_answer.set()
    until(lambda: len(pillar.rendered) == 2)


def test_a_rule_set_waits_for_no_pillar_and_is_sent_again_once_that_is_known(store, tmp_path):
    own = BY_ID.replace("web1", "'{{ origin }}'")
    rule = f"{{name: r, match: r, runs_on: minion, minions: 'I@role:web', {own}}}"
    services = (control := Control(store, tmp_path, rule)).services
    (pillar := Pillar(control)).may_answer.clear()
    distributor = RuleDistributor(services.fleet, services.authorizer, services.rules, list)
    distributor.pillar_matches.on_change = (changed := threading.Event()).set
    distributor.refresh()
    in_force = pauses_and_silences.load(store)
    assert distributor.rule_set_for("web1", in_force).rules == []
    pillar.may_answer.set()
    assert changed.wait(60)
    assert len(distributor.rule_set_for("web1", in_force).rules) == 1
    until(lambda: len(pillar.rendered) == 2)
