"""Forwarders as operators meet them: filters, commands, TLS, and the peers' pitfalls."""

import json
import threading

import pytest

from sentinel.master.forwarders import records
from sentinel.master.forwarders.worker import ForwarderWorker
from sentinel.model.events import master_event

from support.collectors import POISON, TOKEN, Bulk, Hec, Hook
from support.destinations import configured
from support.health import await_problem, problems
from support.servers import Rsyslog
from support.site import json_lines, write
from support.stand_in import StandIn
from support.waiting import until
from support.website import certificate

PLAYBOOK = """
    steps:
      evidence: {local.forensics.collect: [tgt: web1, args: {wait: 1m}]}
      send:
        runner.forwarder.send: [args: {name: out, evidence: "{{ steps.evidence.result.id }}"}]
    """


def start(site, **forwarders):
    usual = {"match": ["app/*"], "batch_wait": 0.01}
    return site.start_master(forwarders={name: usual | each for name, each in forwarders.items()})


def fire(site, texts):
    return site.ask("event.fire", events=[("app/event", {"text": text}) for text in texts])[0]


def health(site, name="out"):
    return next(each for each in site.ask("forwarder.list") if each["name"] == name)


def await_state(site, state, name="out"):
    return until(lambda: (now := health(site, name))["state"] == state and now)


def await_drained(site, name="out"):
    return until(lambda: (now := health(site, name))["lag"] == 0 and now)


def test_one_bad_event_in_500_is_set_aside_and_can_be_tried_again(site, serve):
    start(site, out=(hec := serve(Hec)).settings)
    ids = fire(site, [POISON if n == 137 else "fine" for n in range(500)])
    assert await_drained(site)["sent"] == 499
    assert hec.ids() == ids[:137] + ids[138:] and len(hec.requests) == 2
    (letter,) = site.json("forwarder", "dead-letters")
    assert (letter["id"], letter["reason"]) == (ids[137], "HTTP 400: Invalid data")
    assert site.events("sentinel/forwarder/out/dead")[0]["data"]["events"] == 1

    site.master.stop()
    assert site.json("forwarder", "dead-letters", "--retry") == [{"name": "out", "retry": 1}]
    start(site, out=hec.settings | {"redact": ["text"]})
    until(lambda: health(site)["dead_letters"] == 0)
    assert hec.envelopes[-1]["event"]["data"] == {"text": "[redacted]"}
    assert sorted(hec.ids()) == sorted(ids)


@pytest.mark.backend("sqlite")
def test_a_removed_forwarders_dead_letters_are_reported_until_they_are_cleared(site, serve):
    start(site, out=serve(Hec).settings)
    ids = fire(site, [POISON])
    until(lambda: health(site)["dead_letters"])
    site.master.stop()
    start(site)
    await_problem(site, "forwarder out, which is no longer in the settings")
    assert [each["id"] for each in site.json("forwarder", "dead-letters", "out")] == ids
    refused = site.cli("forwarder", "dead-letters", "out", "--retry", status=2)
    assert "no forwarder" in refused.stderr
    assert site.json("forwarder", "dead-letters", "out", "--clear") == [{"name": "out", "clear": 1}]
    until(lambda: not problems(site))


@pytest.mark.backend("sqlite")
def test_a_retry_is_seen_even_if_it_comes_while_the_worker_looks_for_one(
    store, tmp_path, monkeypatch
):
    found = configured(tmp_path, forwarders={"out": {"type": "file", "path": f"{tmp_path}/out"}})
    records.register(store, {"out": 0})
    with store.transaction() as tx:
        records.add_dead_letters(tx, "out", [(event := master_event("app/event", {}), "refused")])
    look = records.dead_letters_to_retry

    def look_and_then_retry(*args):
        letters = look(*args)
        list(records.settle_dead_letters(store, "out", retry=True))
        return letters

    monkeypatch.setattr(records, "dead_letters_to_retry", look_and_then_retry)
    (stopping := threading.Event()).set()
    worker = ForwarderWorker(store, found.forwarders["out"], found.redactor([]), stopping)
    for _ in range(4):
        worker.step()
    assert records.count_dead_letters(store, "out") == 0
    assert event.id in (tmp_path / "out").read_text()


@pytest.mark.backend("sqlite")
def test_each_item_of_a_bulk_reply_has_its_own_outcome(site, serve):
    (bulk := serve(Bulk)).item_script += [None, (429, "es_rejected_execution_exception"), None]
    bulk.item_script += [(400, "index_closed_exception")]
    ids = fire(start(site, out=bulk.settings), ["a", "busy", POISON, "closed", "e"])
    now = await_drained(site)
    assert (now["sent"], now["dead_letters"]) == (4, 1)
    assert bulk.ids() == [ids[0], ids[4], ids[1], ids[3]]
    assert [request.body.count(b"\n") // 2 for request in bulk.requests if request.body] == [5, 2]
    assert site.json("forwarder", "dead-letters", "out", "--clear")[0]["clear"] == 1
    assert "no dead letter" in site.cli("forwarder", "dead-letters").stderr


def test_a_dead_destination_holds_up_neither_another_nor_the_reactor(site, serve):
    (stuck := serve(Hec)).answering.clear()
    site.rule("{name: r, match: app/event, do: {it: {runner.notify.send: [message: hi]}}}")
    gone = {"type": "webhook", "url": "http://127.0.0.1:9/"}
    start(site, stuck=stuck.settings, gone=gone, out=(hec := serve(Hec)).settings)
    ids = [id for _ in range(3) for id in fire(site, ["x"] * 20)]
    until(lambda: hec.ids() == ids)
    site.await_returns("notify.send", 60)
    assert await_state(site, "retrying", "gone")["lag"] >= 60 <= health(site, "stuck")["lag"]
    table = site.cli("forwarder", "list").stdout
    assert "retrying" in table and "no connection" in table


@pytest.mark.backend("sqlite")
def test_wrong_settings_hold_events_until_they_are_put_right(site, serve):
    hec = serve(Hec)
    start(site, out=hec.settings | {"index": "nowhere"}, token=hec.settings | {"token": "mistaken"})
    ids = fire(site, "abc")
    assert "Incorrect index" in await_state(site, "held")["last_error"]
    assert "403" in await_state(site, "held", "token")["last_error"]
    tried = site.json("forwarder", "test", status=1)
    assert [each["verdict"] for each in tried] == ["hold", "hold"]

    site.master.stop()
    start(site, out=hec.settings | {"index": "main"})
    assert await_drained(site)["dead_letters"] == 0 and hec.ids() == ids
    assert [each["name"] for each in site.json("forwarder", "list")] == ["out"]
    assert site.json("forwarder", "test", "out")[0]["event"] == hec.ids()[-1]
    assert "did you mean out" in site.cli("forwarder", "test", "oot", status=2).stderr


@pytest.mark.backend("sqlite")
def test_a_batch_is_halved_until_it_fits_and_sent_again_if_never_indexed(site, serve):
    hec = serve(Hec, acknowledges=True)
    hec.most_bytes, hec.to_lose = 3000, 1
    start(site, out=hec.settings | {"ack_timeout": 0.2})
    ids = fire(site, ["x" * 4000 if n == 9 else "x" for n in range(40)])
    assert await_drained(site)["dead_letters"] == 1
    assert hec.ids() == ids[:9] + ids[10:]


@pytest.mark.backend("sqlite")
def test_only_a_single_event_can_exceed_batch_bytes(site, serve):
    start(site, out=(hec := serve(Hec)).settings | {"batch_bytes": 5000})
    ids = fire(site, ["x" * size for size in (2000, 2000, 2000, 9000, 10)])
    await_drained(site)
    assert hec.ids() == ids
    assert [each.body.count(b"\n") for each in hec.requests if len(each.body) > 5000] == [0]


def test_filters_choose_and_replay_sends_again(site, serve):
    hec = serve(Hec)
    site.start_master().fire("app/before", {"level": 9})
    site.master.stop()
    chosen = {"exclude": ["app/noise*"], "where": "data.level > 3", "start": "now"}
    start(site, out=hec.settings | chosen)
    for tag, data in (("other", 9), ("app/noise/a", 9), ("app/a", 1), ("app/b", 4), ("app/c", 5)):
        last = site.fire(tag, {"level": data})
    site.fire("app/without")

    def tags():
        await_drained(site)
        return [each["event"]["tag"] for each in hec.envelopes]

    assert tags() == ["app/b", "app/c"] and hec.ids()[-1] == last
    site.cli("forwarder", "replay", "--since", hec.ids()[0])
    assert tags()[2:] == ["app/c"]
    site.cli("forwarder", "replay", "out", "--since", "1h")
    assert tags()[3:] == ["app/before", "app/b", "app/c"]
    assert health(site)["dead_letters"] == 0


@pytest.mark.backend("sqlite")
def test_tls_is_verified_both_ways(site, serve, tmp_path):
    for name in ("server", "client"):
        (tmp_path / name).mkdir()
    server, client = (str(certificate(tmp_path / name)) for name in ("server", "client"))
    hec = serve(Hec, certificate=server, client_authority=client)
    syslog = Rsyslog(site.machine, tmp_path, "tls")
    forwarders = {
        "stranger": hec.settings,
        "wrong-ca": hec.settings | {"ca_file": client, "cert_file": client},
        "wrong-name": hec.settings | {"ca_file": server, "url": f"https://localhost:{hec.port}"},
        "anonymous": hec.settings | {"ca_file": server},
        "syslog-wrong-ca": syslog.settings | {"ca_file": client},
        "out": hec.settings | {"ca_file": server, "cert_file": client},
    }
    site.master.configure(forwarders=forwarders)
    tried = {each["name"]: each for each in site.json("forwarder", "test", status=1)}
    assert [name for name, each in tried.items() if each["ok"]] == ["out"]
    for name in ("stranger", "wrong-ca", "wrong-name", "syslog-wrong-ca"):
        assert tried[name]["detail"] == "the server's certificate could not be verified"
    assert hec.ids() == [tried["out"]["event"]] and not syslog.ids()


@pytest.mark.backend("sqlite")
def test_a_proxy_is_used_and_a_redirect_is_not_followed(site, serve):
    hec, moved = serve(Hec), serve(Hook)
    moved.script += [(307, b"", ("Location", f"{hec.url}/elsewhere"))]
    proxied = hec.settings | {"url": "http://127.0.0.1:9", "proxy": hec.url}
    site.master.configure(forwarders={"moved": moved.settings, "out": proxied})
    assert [each["verdict"] for each in site.json("forwarder", "test", status=1)] == [
        "hold",
        "done",
    ]
    assert [request.headers["Host"] for request in hec.requests] == ["127.0.0.1:9"]


@pytest.mark.backend("sqlite")
def test_secrets_and_chosen_fields_do_not_leave(site, serve):
    hook, hec = serve(Hook), serve(Hec)
    start(
        site, out=hook.settings | {"format": "ecs", "redact": ["people.*.name"]}, hec=hec.settings
    )
    data = {
        "db_password": "hidden1",
        "cmdline": f"curl https://bob:hidden2@host/?api_key=hidden3 --token hidden4 {TOKEN}",
        "people": {"a": {"name": "hidden5", "role": "kept"}},
    }
    site.fire("app/event", data)
    sent = json.dumps(until(lambda: hook.bodies))
    assert "hidden" not in sent and TOKEN not in sent and "kept" in sent and "https://bob:" in sent


@pytest.mark.backend("sqlite")
@pytest.mark.parametrize("framing", ["octets", "lines"])
def test_hostile_text_is_one_record_in_rsyslog(site, tmp_path, framing):
    syslog = Rsyslog(site.machine, tmp_path, "tcp")
    start(site, out=syslog.settings | {"format": "cef", "framing": framing})
    line = "TTY=x ; USER=root | é\n<13>1 - evil sshd - - - forged\r\\"
    ids = [site.fire('app/a"b]c|d', {"line": line}), site.fire("app/last")]
    until(lambda: ids[1] in str(syslog.messages()))
    message, _ = syslog.messages()
    assert (message["protocol-version"], message["app-name"]) == ("1", "sentinel")
    assert message["structured-data"] == f'[sentinel@32473 id="{ids[0]}" tag="app/a\\"b\\]c|d"]'
    escaped = r"msg=TTY\=x ; USER\=root | é\n<13>1 - evil sshd - - - forged\r\\ "
    assert escaped in message["msg"]


@pytest.mark.backend("sqlite")
def test_a_file_is_rotated_and_only_so_many_are_kept(site, tmp_path):
    file = tmp_path / "out/events.jsonl"
    start(
        site, out={"type": "file", "path": str(file), "max_size": 2000, "keep": 2, "batch_size": 3}
    )
    ids = fire(site, ["x"] * 60)
    await_drained(site)
    files = sorted(file.parent.iterdir(), reverse=True)
    assert [each.name for each in files] == ["events.jsonl.2", "events.jsonl.1", "events.jsonl"]
    kept = [event["id"] for each in files for event in json_lines(each.read_text())]
    assert kept == ids[-len(kept) :] and all(each.stat().st_size <= 2000 for each in files)
    assert file.stat().st_mode & 0o077 == 0


def test_a_playbook_sends_collected_logs_to_one_forwarder(site, serve):
    hec, other = serve(Hec), serve(Hec)
    write(site.master.folder / "playbooks/logs.yaml", PLAYBOOK)
    start(site, out=hec.settings, other=other.settings | {"match": ["*"]}).minion(beacons={})
    site.machine.path("/var/log/auth.log").write_bytes(b"one\r\n\ntwo \xff\n")
    site.cli("playbook", "run", "logs")
    await_drained(site), await_drained(site, "other")
    sent = [each["event"]["data"] for each in hec.envelopes]
    lines = [each["line"] for each in sent if each["file"] == "files/var/log/auth.log"]
    assert lines[0] == "one" and lines[1].startswith("two ") and len(lines) == 2
    assert {each["minion"] for each in sent} == {"web1"}
    assert not [each for each in other.envelopes if "/forward/" in each["event"]["tag"]]


class Anything(StandIn):
    def answer(self, request):
        return 201, {"got": request.json}


@pytest.mark.backend("sqlite")
def test_a_rule_calls_any_rest_service_but_an_event_cannot_choose_which(site, serve):
    server = serve(Anything)
    site.rule(
        f"""
        name: call
        match: app/call
        do:
          it:
            runner.http.query:
              - args:
                  url: "{server.url}/hosts/{{{{ data.host }}}}"
                  method: post
                  header_dict: {{Content-Type: application/json}}
                  data: {{note: "{{{{ data.note }}}}"}}
                  decode: true
        """
    )
    site.start_master().fire("app/call", {"host": "../admin", "note": "x"})
    site.fire("app/call", {"host": "web1", "note": '", "admin": true'})
    (answer,) = site.await_returns("http.query")
    assert answer["return"]["dict"] == {"got": {"note": '", "admin": true'}}
    (request,) = server.requests
    assert (request.path, request.headers["Idempotency-Key"]) == ("/hosts/web1", answer["jid"])
    assert len(site.events("sentinel/rule/call/refused")) == 1
