"""One secret, used in every way, and then looked for everywhere."""

import json

import requests

from sentinel.core.secrets.masking import MASK

from support.leaks import leaks
from support.site import write
from support.waiting import until

MARKER = "marker-7c1f09Xq-do-not-keep"
NAME = "vault:web/db#password"
STATES = """
    {% set password = pillar.db.password %}
    /run/public/app.conf:
      file.managed:
        - contents: "password={{ password }}"
    "echo {{ password }}; printf {{ password }} | base64; exit 3":
      cmd.run: []
    /run/app/password:
      secret.file:
        - secret: pillar:db:password
        - user: nobody
    {% do salt['log.error']('it is ' ~ password) %}
    {% do salt['event.send']('app/' ~ password, {'note': password}) %}
    """
RULE = """
    name: failed-command
    match: sentinel/job/*/ret/*
    where: data.fun == 'secret.run'
    do:
      ticket:
        runner.ticket.open: [{title: it failed}, {body: "{{ data.return.stdout }}"}]
    """


def test_a_secret_is_kept_nowhere(site, vault, receiver, tmp_path):
    vault.put("web/db", password=MARKER)
    vault.put("web/odd", password="#starts-a-comment")
    vault.put("tickets", token="the-ticket-token")
    folder, forwarded = site.master.folder, tmp_path / "forwarded.jsonl"
    write(folder / "pillar/top.sls", "base: {'web*': [db]}")
    fetched = f"{{{{ salt['secret.get']('{NAME}') | json }}}}"
    write(folder / "pillar/db.sls", f"db:\n  password: {fetched}")
    # Others may read the files here. A file below tmp_path would get no diff at all.
    public = site.machine.path("/run/public")
    write(folder / "states/app.sls", STATES)
    write(folder / "states/orch.sls", f"test.echo:\n  salt.function: [tgt: web1, arg: [{fetched}]]")
    write(public / "app.conf", "password=the-value-before\n")
    unquoted = "{{ salt['secret.get']('vault:web/odd#password') }}"
    write(folder / "states/odd.sls", f"a:\n  test.nop:\n    - comment: {unquoted}")
    site.rule(RULE)
    allow = {"web*": ["web/*"], "_master": ["web/*"]}
    site.start_master(
        log_level="debug",
        secrets={"vault": {"type": "vault", **vault.settings, "allow": allow, "cache": 0.3}},
        tickets={**receiver.settings, "token": {"secret": "vault:tickets#token"}},
        api={"metrics_token": {"secret": "vault:tickets#token"}},
        forwarders={"all": {"type": "file", "path": str(forwarded)}},
    )
    watched = write(public / "watched.conf", "a\n")
    web1 = site.minion(
        log_level="debug", beacons={"integrity": {"paths": ["/run/public/watched.conf"]}}
    )
    bearer = {"Authorization": "Bearer the-ticket-token"}
    assert requests.get("http://127.0.0.1:8506/metrics", headers=bearer, timeout=10).ok

    def run(function, *words):
        return site.run("web1", function, *words)["web1"]

    applied = json.dumps(run("state.apply", "app"))
    assert f"+password={MASK}" in applied and f"echo {MASK}; printf" in applied
    assert (public / "app.conf").read_text() == f"password={MARKER}\n"
    assert site.machine.sh("stat -c '%U %a' /run/app/password; cat /run/app/password").split() == [
        *("nobody", "400", MARKER)
    ]
    on_disk = run("state.single", "secret.file", "name=/etc/no-such/file", f"secret={NAME}")
    assert "not in memory" in json.dumps(on_disk)
    command = f"echo $A; cat $B | tee {tmp_path}/got; echo $B >&2; exit 1"
    failed = run("secret.run", command, f"env={{A: '{NAME}'}}", f"files={{B: '{NAME}'}}")
    assert (failed["status"], failed["return"]["stdout"]) == ("failed", f"{MASK}\n{MASK}")
    assert (tmp_path / "got").read_text() == MARKER
    assert not site.machine.path(failed["return"]["stderr"]).parent.exists()
    assert "does not come through YAML whole" in str(run("state.apply", "odd"))
    assert run("secret.get", "vault:tickets#token")["status"] == "refused"
    assert web1.json("call", "pillar.items") == {"local": {"db": {"password": MASK}}}

    site.cli("run", "ticket.open", f"pasted {MARKER}", f"body={MARKER}")
    for count, text in enumerate(["b\n", f"{MARKER}\n"], 1):
        watched.write_text(text)
        change = site.await_events("*/integrity/*watched.conf", count)[-1]["data"]
        assert bool(change.get("diff")) == (MARKER not in text)
    site.fire("pasted", {"note": MARKER})
    refusal = "would be stored with a secret"
    assert refusal in site.cli("exec", "web1", "cmd.run", f"echo {MARKER}", status=4).stderr
    assert refusal in site.cli("run", "state.orchestrate", "orch", status=4).stderr
    assert site.cli("secret", "get", NAME).stdout == f"{MASK}\n"
    assert site.json("secret", "get", "db:password", "--pillar=web1", "--show") == MARKER
    shown = [each for each in site.json("audit", "list") if each["kind"] == "secret.shown"]
    assert [(each["user"], each["data"]["name"]) for each in shown] == [("root", "db:password")]

    vault.close()
    until(lambda: run("pillar.items")["status"] != "ok")
    down = run("state.apply", "app")
    assert down["status"] == "failed" and f"{NAME} is not available" in str(down["return"])
    assert (public / "app.conf").read_text() == f"password={MARKER}\n"

    site.fire("last")
    until(lambda: len(receiver.tickets) == 2 and '"last"' in forwarded.read_text())
    assert all(MASK in ticket["body"] for ticket in receiver.tickets)
    assert receiver.requests[0][0]["Authorization"] == "Bearer the-ticket-token"
    assert f"it is {MASK}" in web1.log() and site.events("app/*")[0]["data"]["note"] == MASK
    tickets = write(tmp_path / "tickets", json.dumps(receiver.tickets))
    assert not leaks(
        site, MARKER, "the-value-before", "the-ticket-token", also=[forwarded, tickets]
    )
    assert leaks(site, "it failed"), "the search itself must work"
