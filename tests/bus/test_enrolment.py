"""Enrolling unattended, and changing a minion's key."""

import os
import shutil

import pytest

from sentinel.bus.enrolment import EnrolmentRequest
from sentinel.bus.keys import Token, fingerprint
from sentinel.control.access import invitations
from sentinel.control.access.keyring import Keyring
from sentinel.core.store.connection import scalar

from support.site import write
from support.waiting import until


def key():
    return os.urandom(32)


def invite(store, minion="web*"):
    return Token(
        invitations.new_token(store, minion, 60, "ops", master_finger="ab" * 32)["token"]
    ).public


def test_a_token_admits_one_minion_that_it_names_in_time(store):
    keyring, token, own = Keyring(store, 100), invite(store), key()
    assert keyring.admit(EnrolmentRequest("db1", key(), token)) == "unaccepted"
    assert keyring.admit(EnrolmentRequest("web1", key(), key())) == "unaccepted"
    for _ in range(2):  # The first answer may have been lost.
        assert keyring.admit(EnrolmentRequest("web1", own, token)) == "accepted"
    assert [each.public for each in keyring.matching("web1")] == [own.hex()]
    assert keyring.admit(EnrolmentRequest("web2", key(), token)) == "unaccepted"

    token = invite(store)
    assert keyring.admit(EnrolmentRequest("web1", key(), token)) == "denied"
    assert keyring.admit(EnrolmentRequest("web3", own, token)) == "denied"
    keyring.change("reject", keyring.candidates("reject", "web1", ["accepted"]), "ops")
    assert keyring.admit(EnrolmentRequest("web1", own, token)) == "rejected"
    with store.transaction() as tx:
        assert tx.execute("UPDATE invitations SET expires = expires - 61") == 1
    assert keyring.admit(EnrolmentRequest("web4", key(), token)) == "unaccepted"


def test_a_known_fingerprint_gets_in_past_a_full_queue(store):
    keyring, own = Keyring(store, 1), key()
    invitations.expect(store, "web1", fingerprint(own), 60, "ops")
    assert keyring.admit(EnrolmentRequest("web1", key())) == "unaccepted"
    assert keyring.admit(EnrolmentRequest("web2", key(), own)) == "busy"
    assert keyring.admit(EnrolmentRequest("web1", own)) == "accepted"
    assert scalar(store, "SELECT COUNT(*) FROM invitations") == 0


def test_rotating_escapes_no_revocation_and_takes_no_other_id(store):
    keyring, (first, second, third, other) = Keyring(store, 100), (key() for _ in range(4))
    keyring.admit(EnrolmentRequest("web1", first, invite(store)))
    keyring.admit(EnrolmentRequest("web2", other, invite(store)))
    assert keyring.admit(EnrolmentRequest("web2", key(), previous=first)) == "denied"
    assert keyring.admit(EnrolmentRequest("web1", other, previous=first)) == "denied"
    chosen = keyring.candidates("reject", "web1", ["accepted"])
    assert keyring.admit(EnrolmentRequest("web1", second, previous=first)) == "accepted"
    assert keyring.admit(EnrolmentRequest("web1", third, previous=second)) == "busy"
    keyring.change("reject", chosen, "ops")
    assert keyring.accepted == {"web2": other}
    assert keyring.admit(EnrolmentRequest("web1", third, previous=second)) == "denied"


@pytest.mark.backend("sqlite")
def test_a_minion_enrols_by_token_rotates_and_is_revoked_by_a_rule(site, tmp_path):
    site.rule("""
        name: stolen
        match: report/stolen
        do: {cut: {wheel.key.revoke: [{match: "{{ data.host }}"}]}}
    """)
    token = site.start_master().cli("key", "token", "web*").stdout
    (listed,) = site.json("key", "invitations")
    file = write(tmp_path / "token", token)
    minion = site.new_minion("web1", enrol_token={"file": str(file)}).start()
    site.await_events("sentinel/minion/web1/start")
    assert site.events("sentinel/key")[0]["data"]["invitation"] == listed["invitation"]
    stored = b"".join(path.read_bytes() for path in site.master.state.glob("*.db*"))
    assert token.strip().encode() not in stored + site.logs().encode()

    shutil.copytree(site.master.state, tmp_path / "before")
    new = site.run("web1", "key.rotate")["web1"]["return"]
    assert [each["fingerprint"] for each in site.list_keys()] == [new]
    assert "less than 60 s ago" in str(site.run("web1", "key.rotate"))
    # A master that never heard of the change, as after a crash or a restore, takes it up.
    site.master.kill()
    shutil.rmtree(site.master.state)
    shutil.rmtree(site.master.state.with_name("master-revocations"))
    shutil.copytree(tmp_path / "before", site.master.state)
    site.start_master().await_minion("web1")
    assert [each["fingerprint"] for each in site.list_keys()] == [new]

    site.fire("report/stolen", {"host": "web1"})
    until(lambda: "is rejected" in minion.log())
    site.cli("exec", "web1", "test.ping", status=3)

    steps = f"""
        forget: {{salt.wheel: [{{name: key.delete}}, {{match: web1}}]}}
        expect: {{salt.wheel: [{{name: key.expect}}, {{minion: web1}}, {{fingerprint: "{new}"}}]}}
    """
    write(site.master.folder / "states/again.sls", steps)
    site.cli("run", "state.orchestrate", "again")
    site.await_events("sentinel/key", 5)
    site.await_minion("web1")
    spare = site.json("run", "key.token", "web2")["invitation"]
    site.cli("key", "withdraw", spare)
    site.cli("key", "withdraw", spare, status=3)
