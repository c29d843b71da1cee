"""An alert reaches a person: after a ticket was closed, deleted or refused, and in a storm."""

import email
import email.policy
import random
import textwrap
import time
from contextlib import closing

import pytest
from aiosmtpd.controller import Controller

from sentinel.control.eventlog import log
from sentinel.core.config.loader import load_master
from sentinel.core.workers import Workers
from sentinel.master.delivery.destinations import destinations
from sentinel.master.leader_tasks import start_deliveries
from sentinel.master.tickets import message_queue, storms
from sentinel.master.tickets.ticket_store import Tickets
from sentinel.model.events import Cause, master_event
from sentinel.model.jobs import Job
from sentinel.model.names import new_id

from support.collectors import POISON, Hook
from support.control import Control
from support.site import Node
from support.stand_in import LOSE_REPLY
from support.ticket_services import JiraCloud, JiraDataCenter, PagerDuty, ServiceNow, Slack, TheHive
from support.waiting import until

SYSTEMS = (JiraCloud, JiraDataCenter, ServiceNow, PagerDuty, TheHive)


class Delivery:
    """The part of a master that queues and delivers tickets, in this process."""

    def __init__(self, store, folder):
        self.store, self._folder, self._workers = store, folder, Workers()

    def configure(self, **settings):
        self.close()
        Node(None, self._folder, "master", settings)
        self._destinations = destinations(load_master(self._folder))
        self.tickets = Tickets(self.store, self._destinations.receivers)
        return self

    def start(self):
        self._workers = Workers()
        start_deliveries(self.store, self._destinations, self._workers)
        return self

    def close(self):
        self._workers.stop()

    def job(self, rule=None, host="web1", seen=None):
        cause = Cause()
        if rule:
            event = master_event("trouble", seen or {}, origin=host)
            with self.store.transaction() as tx:
                log.append(tx, event)
            cause = Cause(event.id, rule)
        return Job(new_id(), "runner", "ticket.open", [], {}, cause)

    def open(self, title, key=None, severity="medium", body="", **cause):
        fields = {"title": title, "body": body, "severity": severity}
        return self.tickets.open(self.job(**cause), key or title, None, **fields)

    def close_ticket(self, key):
        self.tickets.follow_up(self.job(), key, "close", "")

    def backlog(self):
        (name,) = self._destinations.receivers
        return message_queue.backlog(self.store, name)

    def await_empty(self):
        until(lambda: not self.backlog()["queued"])

    def events(self, word):
        rows = self.store.query("SELECT id FROM events WHERE tag LIKE ?", f"sentinel/%/{word}")
        return [event.data for event in log.by_id(self.store, [id for (id,) in rows])]


@pytest.fixture
def delivery(store, machine, tmp_path, cleanup):
    return cleanup.enter_context(closing(Delivery(store, tmp_path / "master")))


def everything(desk):
    return "\n".join(text for each in desk.tickets for text in (each.text, *each.comments))


@pytest.mark.backend("sqlite")
def test_a_webhook_gets_new_facts_and_what_it_is_spared_is_not_called_delivered(delivery, receiver):
    delivery.configure(tickets=receiver.settings).start()
    for line in ("+bob:x:1001:", "+toor:x:0:", "+toor:x:0:"):
        delivery.open("/etc/passwd on web1: modified", rule="files", seen={"line": line})
    delivery.await_empty()
    first, second = receiver.tickets
    assert "bob" in first["body"] and "toor" in second["body"]
    assert (len(delivery.events("delivered")), len(delivery.events("skipped"))) == (2, 1)


@pytest.mark.backend("sqlite")
@pytest.mark.parametrize("system", [JiraCloud, ServiceNow, PagerDuty, TheHive])
def test_new_facts_arrive_however_many_repeats_a_ticket_has_had(delivery, serve, system):
    delivery.configure(tickets=(desk := serve(system)).settings)
    for n in range(150):
        delivery.open("changed", body=f"fact {n}." + "x" * 100)
    delivery.start().await_empty()
    text = everything(desk)
    assert [n for n in range(150) if text.count(f"fact {n}.") != 1] == []
    assert len(desk.tickets) == 1 and len(desk.tickets[0].comments) < 20


@pytest.mark.backend("sqlite")
@pytest.mark.parametrize("what", ["closed", "deleted"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_an_alert_after_a_person_closed_or_deleted_the_ticket_opens_another(
    delivery, serve, system, what
):
    delivery.configure(tickets=(desk := serve(system)).settings).start().open("trouble")
    delivery.await_empty()
    setattr(desk.tickets[0], what, True)
    delivery.open("trouble", body="it is back")
    delivery.open("trouble", body="and again")
    delivery.await_empty()
    old, new = desk.tickets
    assert not old.comments and "it is back" in new.text and "and again" in new.comments[0]
    assert not delivery.events("delayed")

    delivery.close_ticket("trouble")
    delivery.await_empty()
    assert new.closed


@pytest.mark.backend("sqlite")
@pytest.mark.parametrize("system", [JiraCloud, ServiceNow, TheHive])
def test_a_lost_reply_while_a_closed_ticket_is_replaced_opens_only_one(delivery, serve, system):
    delivery.configure(tickets=(desk := serve(system)).settings).start().open("trouble")
    delivery.await_empty()
    desk.tickets[0].closed = True
    desk.script.append(LOSE_REPLY)
    delivery.open("trouble")
    delivery.await_empty()
    desk.tickets[1].deleted = True
    delivery.close_ticket("trouble")
    delivery.await_empty()
    assert len(desk.tickets) == 2 and delivery.events("skipped")[0]["action"] == "close"


@pytest.mark.backend("sqlite")
def test_an_issue_that_is_full_and_an_alert_that_became_a_case_are_followed_by_another(
    delivery, serve
):
    jira, hive = serve(JiraCloud), serve(TheHive)
    jira.max_comments, hive.final_stage = 0, "Imported"
    delivery.configure(tickets={"jira": jira.settings, "hive": hive.settings}).start()
    delivery.open("trouble")
    until(lambda: hive.tickets)[0].closed = True
    delivery.open("trouble")
    until(lambda: len(jira.tickets) == len(hive.tickets) == 2)


@pytest.mark.backend("sqlite")
def test_a_closing_that_servicenow_ignores_is_not_delivered(delivery, serve):
    (desk := serve(ServiceNow)).may_write_state = False
    delivery.configure(tickets=desk.settings).start().open("trouble")
    delivery.close_ticket("trouble")
    assert "close_fields" in until(lambda: delivery.events("rejected"))[0]["detail"]


@pytest.mark.backend("sqlite")
def test_a_more_severe_alert_opens_its_own_ticket_and_both_close_together(delivery, serve):
    delivery.configure(tickets=(pager := serve(PagerDuty)).settings).start()
    assert delivery.open("a scan", key="k", severity="low")["new"]
    assert delivery.open("a break-in", key="k", severity="critical")["new"]
    assert not delivery.open("a scan", key="k", severity="low")["new"]
    delivery.close_ticket("k")
    delivery.await_empty()
    assert {each.title: each.closed for each in pager.tickets} == {
        "a scan": True,
        "a break-in": True,
    }


def test_a_refused_ticket_is_kept_and_does_not_silence_its_key(delivery, receiver):
    receiver.script = [400]
    delivery.configure(tickets=receiver.settings).start().open("first", key="k")
    until(lambda: delivery.backlog()["refused"])
    delivery.open("second", key="k")
    until(lambda: receiver.tickets)
    # A restart makes what was refused due at once.
    delivery.configure(tickets=receiver.settings).start().await_empty()
    assert [each["action"] for each in receiver.tickets] == ["open", "repeat"]
    assert {each["title"] for each in receiver.tickets} == {"first", "second"}


@pytest.mark.backend("sqlite")
def test_a_text_that_is_always_refused_arrives_without_it_and_is_then_closed(delivery, serve):
    hook = serve(Hook)
    delivery.configure(tickets=hook.settings).open("trouble", body=str(POISON))
    delivery.close_ticket("trouble")

    def restarted_and_done():
        delivery.configure(tickets=hook.settings).start()
        return len(hook.bodies) == 2

    until(restarted_and_done, step=0.2)
    opening, closing_ = hook.bodies.values()
    assert (opening["title"], closing_["action"]) == ("trouble", "close")
    assert "sentinel event listen" in opening["body"]
    assert any("without its text" in each["detail"] for each in delivery.events("delivered"))


@pytest.mark.backend("sqlite")
def test_a_ticket_that_keeps_failing_delays_no_other(delivery, serve):
    desk = serve(JiraCloud)
    answer = desk.answer
    desk.answer = lambda request: (500, b"") if b"broken" in request.body else answer(request)
    delivery.configure(tickets=desk.settings).open("broken", severity="critical")
    with delivery.store.transaction() as tx:
        tx.execute("UPDATE messages SET attempts = 20")
    delivery.start()
    until(lambda: delivery.events("delayed"))
    began = time.monotonic()
    for n in range(5):
        delivery.open(f"ticket {n}")
    until(lambda: len(desk.tickets) == 5)
    assert time.monotonic() - began < 7  # The failing one waits for at least 7.5 s.


@pytest.mark.backend("sqlite")
@pytest.mark.parametrize("system", [JiraCloud, PagerDuty, Slack])
def test_a_web_page_in_place_of_the_service_is_no_delivery(delivery, serve, system):
    (desk := serve(system)).script.append((200, b"<html>Sign in</html>"))
    delivery.configure(tickets=desk.settings).start().open("trouble")
    delivery.await_empty()
    assert len(desk.tickets) == 1 and "web page" in delivery.events("delayed")[0]["detail"]


@pytest.mark.backend("sqlite")
def test_destinations_that_refuse_or_fail_are_health_problems_until_they_work(site, serve):
    picky, siem, desk = serve(Hook), serve(Hook), serve(JiraCloud)
    tickets = {"picky": picky.settings, "down": {"url": "http://127.0.0.1:9/"}}
    site.start_master(tickets=tickets, forwarders={"siem": siem.settings | {"match": ["app/*"]}})
    site.fire("app/event", {"text": POISON})
    picky.script += [(400, b"")] * 50
    site.cli("run", "ticket.open", "trouble")

    def reasons():
        return sorted(each["reason"] for each in site.ask("status")[0]["problems"])

    until(lambda: len(reasons()) == 3)
    assert reasons() == [
        "forwarder siem has events that its destination refused",
        "receiver tickets.down cannot deliver: no connection",
        "receiver tickets.picky refuses messages: HTTP 400",
    ]
    site.ask("forwarder.settle", how="clear")
    site.master.kill()
    site.start_master(tickets=desk.settings)
    until(lambda: desk.tickets and not reasons())


def test_a_renamed_or_new_receiver_gets_what_waits_and_what_follows(delivery, receiver):
    delivery.configure().open("before any receiver")
    delivery.configure(tickets={"old": receiver.settings}).open("waiting")
    delivery.configure(tickets={"new": receiver.settings}).start().open("before any receiver")
    delivery.await_empty()
    told = [(each["action"], each["title"]) for each in receiver.tickets]
    assert told == [("open", "waiting"), ("open", "before any receiver")]


class MailServer:
    def __init__(self):
        self.mails, self.unknown, self.script = [], set(), []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.script:
            return self.script.pop()
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append((envelope.rcpt_tos, mail["Subject"]))
        return "250 OK"


@pytest.mark.backend("sqlite")
def test_mail_that_is_refused_wholly_or_for_one_recipient_is_shown_and_sent_later(
    delivery, cleanup
):
    (server := Controller(box := MailServer(), "127.0.0.1", 2525)).start()
    cleanup.callback(server.stop)
    mail = {"type": "email", "host": "127.0.0.1", "port": 2525, "from": "s@example.com"}
    wrong = mail | {"to": ["Ann <ann@example.com>", "bbo@example.com"]}
    box.unknown, box.script = {"bbo@example.com"}, ["554 content refused"]
    delivery.configure(tickets=wrong).start().open("trouble")
    until(lambda: delivery.backlog()["last_error"] == "SMTP 554")
    delivery.configure(tickets=wrong).start()
    until(lambda: delivery.backlog()["last_error"] == "SMTP 550 for bbo@example.com")
    assert not delivery.events("delivered")

    delivery.configure(tickets=mail | {"to": ["ann@example.com", "bob@example.com"]}).start()
    delivery.await_empty()
    assert box.mails == [(["ann@example.com"], "trouble"), (["bob@example.com"], "trouble")]


def test_the_most_severe_goes_first_also_after_an_outage(delivery, receiver):
    severities = ["info", "low", "medium", "high", "critical"]
    delivery.configure(tickets=receiver.settings)
    chosen = random.Random(1).choices(severities, k=40)
    for n, severity in enumerate(chosen):
        delivery.open(f"ticket {n}", severity=severity)
    receiver.script = [503, 429]
    delivery.start().await_empty()
    sent = [each["severity"] for each in receiver.tickets]
    assert sent == sorted(chosen, key=severities.index, reverse=True)


def test_a_storm_is_one_ticket_with_counts_and_takes_in_nothing_else(delivery, serve):
    delivery.configure(tickets=(desk := serve(JiraCloud)).settings).start()
    for n in range(200):
        source = f"2001:db8::{n:x}" if n % 2 else f"198.51.100.{n}"
        delivery.open(f"Guessing on web{n % 2} from {source}", rule="ssh", host=f"web{n % 2}")
    others = [
        ("Guessing on web1 from 192.0.2.1", {"rule": "ssh", "severity": "critical"}),
        ("Guessing on web1 from 192.0.2.2", {"rule": "ssh", "severity": "high"}),
        ("Guessing on web1 from 192.0.2.3", {"rule": "ftp"}),
        ("root logged in on web1", {"rule": "ssh"}),
    ]
    assert all(delivery.open(title, **rest)["new"] for title, rest in others)
    delivery.close_ticket("Guessing on web0 from 198.51.100.198")
    delivery.await_empty()
    (storm,) = (each for each in desk.tickets if each.title.startswith("Alert storm"))
    assert len(desk.tickets) == storms.MAX_SIMILAR + 1 + len(others) and not storm.closed
    latest = [storm.text, *storm.comments][-1]
    assert "180 alerts" in latest and "90  web0" in latest and "90  web1" in latest


@pytest.mark.backend("sqlite")
def test_titles_that_an_attacker_varies_make_a_storm_too_and_a_storm_ends(delivery, monkeypatch):
    delivery.configure()
    opened = [delivery.open(f"user u{n} failed", rule="ssh")["new"] for n in range(150)]
    assert sum(opened) == storms.MAX_PER_RULE
    assert all(delivery.open("x", key=str(n), severity="critical")["new"] for n in range(30))
    later = time.time() + storms.PERIOD * 1.1
    monkeypatch.setattr(time, "time", lambda: later)
    assert delivery.open("user bob failed", rule="ssh")["new"]


@pytest.mark.backend("sqlite")
def test_a_storm_of_notices_is_counted_too(delivery, serve):
    delivery.configure(notify=(slack := serve(Slack)).settings)
    for n in range(100):
        fields = {"title": f"blocked 192.0.2.{n}", "body": "", "severity": "info"}
        delivery.tickets.notify(delivery.job(rule="ssh"), None, **fields)
    assert delivery.backlog()["queued"] == storms.MAX_SIMILAR + 1 and not slack.requests


def test_a_critical_alert_overtakes_the_jobs_of_a_storm_but_not_its_own_closing(store, tmp_path):
    rules = """
        name: open
        match: open
        do:
          it:
            runner.ticket.open:
              - args: {title: t, key: "{{ data.key }}", severity: "{{ data.severity }}"}
        ---
        name: close
        match: close
        do: {it: {runner.ticket.close: [key: "{{ data.key }}"]}}
        """
    control = Control(store, tmp_path, textwrap.dedent(rules))
    control.fire("open", {"key": "old", "severity": "low"})
    control.write_alerts()
    control.fire("open", *({"key": str(n), "severity": "medium"} for n in range(300)))
    control.fire("close", {"key": "old"}, {"key": "299"})
    control.fire("open", *({"key": key, "severity": "critical"} for key in ("old", "new")))
    control.write_alerts()
    told = [(each.data["action"], each.data["key"]) for each in control.events("/ticket/%")]
    assert set(told[1:4]) == {("open", "new"), ("close", "old"), ("open", "old")}
    assert [action for action, key in told if key == "old"] == ["open", "close", "open"]
    assert [action for action, key in told if key == "299"] == ["open", "close"]


@pytest.mark.backend("sqlite")
def test_a_storm_of_alerts_is_one_ticket_and_its_alerts_can_be_listed(site, receiver):
    site.rule("{name: tell, match: attack, do: {it: {runner.ticket.open: [title: attack]}}}")
    site.start_master(tickets=receiver.settings)
    site.ask("event.fire", events=[("attack", {"n": n}) for n in range(60)])
    until(lambda: any(each["details"] == {"alerts": 40} for each in receiver.tickets))
    assert sum(each["action"] == "open" for each in receiver.tickets) == storms.MAX_SIMILAR + 1
    body = next(each["body"] for each in receiver.tickets if each["details"])
    listed = site.cli(*body.partition("To list them: sentinel ")[2].split("\n")[0].split()).stdout
    assert listed.count('"title":"attack"') == 40
