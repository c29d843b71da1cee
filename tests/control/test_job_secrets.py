"""Secrets in jobs reach whoever asked, and no viewer, forwarder or copy of the store."""

import shutil

import pytest

from support.api import API, Caller, new_token
from support.site import write
from support.waiting import until

PLAYBOOK = """
steps:
  token: {wheel.key.token: [arg: [web9]]}
  use: {local.file.write: [tgt: web1, arg: ["%s", "{{ steps.token.result.token }}"]]}
  ticket: {runner.ticket.open: [args: {title: Enrol web9, body: "{{ steps.token.result.token }}"}]}
  notice: {runner.notify.send: [arg: ["Enrol with {{ steps.token.result.token }}"]]}
"""


def test_only_the_caller_and_administrators_get_a_jobs_secrets(site, backend, tmp_path):
    folder, sent = site.master.folder, tmp_path / "sent.jsonl"
    write(folder / "pillar/top.sls", "base: {'*': [db]}")
    write(folder / "pillar/db.sls", "db: {pw: in-pillar}")
    write(folder / "playbooks/invite.yaml", PLAYBOOK % (written := tmp_path / "token"))
    (private := write(tmp_path / "private", "in-old-file\n")).chmod(0o600)
    site.start_master(api=API, forwarders={"copy": {"type": "file", "path": str(sent)}}).minion()

    def run(function, *words, client="local"):
        target = "web1" if client == "local" else None
        job, reply = site.ask(
            "job.run", client=client, function=function, words=words, target=target
        )
        assert reply["status"] == "ok", reply
        return job["jid"], reply["return"]

    jid, made = run("key.token", "web8", client="wheel")
    run("playbook.run", "invite", client="runner")
    returned = [made["token"], written.read_text().strip(), "in-pillar", "in-old-file"]
    assert all(token.startswith("enrol_") for token in returned[:2])
    assert run("pillar.get", "db:pw")[1] == "in-pillar"
    assert run("file.read", str(private))[1] == "in-old-file\n"
    assert "in-pillar" in str(run("state.single", "module.run", "pillar.items")[1])
    run("state.single", "file.managed", str(private), "contents=in-contents")
    run("cmd.run", "cat > /dev/null # password=in-command", "stdin=in-stdin")
    site.run("web1", "net.cli", "configure terminal", "username ann secret in-device-command")
    assert "username ann secret <hidden>" in str(site.events("sentinel/job/*/new"))
    secrets = [*returned, "in-contents", "in-command", "in-stdin", "in-device-command"]

    site.master.stop()
    site.start_master()
    assert run("jobs.lookup_jid", jid, client="runner")[1] == {"_master": made}
    viewer, admin = Caller(new_token(site, "viewer")), Caller(new_token(site))
    assert admin.get(f"jobs/{jid}")["returns"][0]["return"] == made
    jobs = viewer.get("jobs")
    lookup = {"client": "runner", "function": "jobs.lookup_jid", "args": [jid]}
    looked_up = viewer.send("POST", "jobs", json=lookup).json()
    assert "web8" in str(looked_up)
    marker = site.fire("the/end")
    until(lambda: marker in sent.read_text())
    seen = [jobs, looked_up, [viewer.get(f"jobs/{job['jid']}") for job in jobs], sent.read_text()]
    seen += [site.events(), site.ask("audit.list", limit=1000)]
    assert [secret for secret in secrets if secret in str(seen)] == []
    if backend == "sqlite":
        stored = b"".join(path.read_bytes() for path in site.master.state.glob("store.db*"))
        assert [each for each in (made["token"], *returned[2:]) if each.encode() in stored] == []


@pytest.mark.backend("sqlite")
def test_a_master_that_is_put_back_refuses_a_key_that_was_revoked_since(site, tmp_path):
    minion = site.start_master().minion()
    site.master.stop()
    shutil.copytree(site.master.state, tmp_path / "copy")
    mistyped = site.start_master().cli("run", "key.revoke", "wbe1", status=1)
    assert "nothing was revoked" in mistyped.stderr
    for _ in range(2):
        site.cli("run", "key.revoke", "web1")
    minion.stop()
    site.master.kill()
    shutil.rmtree(site.master.state)
    (tmp_path / "copy").rename(site.master.state)
    assert [key["state"] for key in site.start_master().list_keys()] == ["rejected"]
