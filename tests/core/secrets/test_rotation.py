"""The shipped playbooks and rule, with a real Vault, real accounts and a real sshd."""

import shutil
from contextlib import closing

import pytest

from sentinel.control.access import tokens
from sentinel.core.config.loader import load_master
from sentinel.core.store.location import open_master_store

from support.leaks import leaks
from support.project import PROJECT
from support.services import start_sshd
from support.site import write
from support.waiting import until

SSH = "ssh -F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
WITH_KEY = f"{SSH} -o BatchMode=yes -o IdentitiesOnly=yes -i %s robot@127.0.0.1 true"


def start(site, vault, credentials, **settings):
    shutil.copytree(PROJECT / "playbooks", site.master.folder / "playbooks")
    site.rule((PROJECT / "reactor.d/credentials.yaml").read_text().replace("observe ", "enforce "))
    secrets = {"vault": {"type": "vault", **vault.settings}}
    site.start_master(secrets=secrets, credentials=credentials, **settings)


def rotate(site, name):
    words = ["rotate-credential", f"credential={name}"]
    return site.ask("job.run", client="runner", function="playbook.run", words=words, timeout=60)[
        -1
    ]


def expose(site, receiver, name):
    receiver.tickets.clear()
    site.fire("sentinel/credential/exposed", {"credential": name})
    return until(lambda: receiver.tickets)[0]["body"]


def test_a_secret_and_a_token(site, vault, receiver, tmp_path):
    # Both minions run this, each with its own name in the environment.
    files, journal = f"{tmp_path}/$HOST", tmp_path / "journal"
    database = {
        "kind": "secret",
        "secret": "vault:db#password",
        "hosts": "web*",
        "canary": "web2",
        "apply": f"echo $SECRET | tee {files}.conf; echo $HOST >>{journal}",
        "verify": f"cat {files}.conf; grep -q $SECRET {files}.conf && ! test -e {files}.broken",
    }
    token = {"kind": "token", "secret": "vault:ci#token", "role": "viewer"}
    vault.put("db", username="billing", password="the-first-password")
    start(site, vault, {"db": database, "ci": token}, tickets=receiver.settings)
    for name in ("web1", "web2"):
        site.new_minion(name).start(prefix=("env", f"HOST={name}"))
    for name in ("web1", "web2"):
        site.accept(name)

    def in_use():
        return {path.read_text().strip() for path in tmp_path.glob("*.conf")}

    made = []
    for broken, order in (("web2", "web2 web2"), ("web1", "web2 web1 web1 web2")):
        write(journal, "")
        flag = write(tmp_path / f"{broken}.broken", "")
        failed = rotate(site, "db")
        assert f"{broken}: verify exited with 1: [redacted]" in failed["return"]["reason"]
        assert journal.read_text().split() == order.split()
        assert in_use() == {vault.get("db")["password"]} == {"the-first-password"}
        made.append(vault.get("db")["sentinel-rotation-password"].split('"new":"')[1][:32])
        flag.unlink()
    assert site.ask("secret.get", name="vault:db", show=True)[0].keys() == {"username", "password"}
    assert rotate(site, "db")["status"] == "ok"
    (new,) = in_use()
    assert vault.get("db") == {"username": "billing", "password": new} and len(new) == 32

    with closing(open_master_store(load_master(site.master.folder))) as store:
        issued = []
        for _ in range(2):
            assert rotate(site, "ci")["status"] == "ok"
            issued.append(vault.get("ci")["token"])
        assert "has been replaced" in expose(site, receiver, "ci")
        issued.append(vault.get("ci")["token"])
        assert [bool(tokens.verify(store, each)) for each in issued] == [False, False, True]
        assert [each.roles for each in tokens.live(store)] == [("viewer",)]
    assert "NOTHING was done" in expose(site, receiver, "unheard-of")
    assert not leaks(site, "the-first-password", new, *made, *issued)


@pytest.mark.backend("postgres")
def test_no_master_gives_out_the_old_value_after_a_rotation(site, vault):
    vault.put("app", password="the-first-password")
    start(site, vault, {"app": {"kind": "secret", "secret": "vault:app#password"}}, master_id="a")
    secrets = {"vault": site.master.settings["secrets"]["vault"] | {"cache": "1h"}}
    other = site.twin("b", interface="127.0.0.2", secrets=secrets).start_master()

    def given():
        return other.ask("secret.get", name="vault:app#password", show=True)[0]

    assert given() == "the-first-password"
    assert rotate(site, "app")["status"] == "ok"
    until(lambda: given() == vault.get("app")["password"] != "the-first-password", 10)


@pytest.mark.backend("sqlite")
def test_a_password_and_an_ssh_key(site, vault, receiver, tmp_path):
    (machine := site.machine).throwaway_root()
    start_sshd(machine)
    # Back to the throwaway root's own files, which useradd can replace.
    machine.sh("umount /etc/passwd /etc/shadow")
    machine.sh(
        "useradd -m robot; echo robot:the-first-password | chpasswd; cd ~robot;"
        "ssh-keygen -q -t ecdsa -N '' -f /run/first; mkdir .ssh;"
        "echo no-pty $(cat /run/first.pub) >.ssh/authorized_keys; chown -R robot .ssh"
    )
    vault.put("key", private=(first := machine.path("/run/first").read_text()))
    account, gate = {"user": "robot", "hosts": "web1"}, f"test ! -e {tmp_path}/broken"
    password = {"kind": "password", "secret": "vault:robot#password", "verify": gate, **account}
    key = {"kind": "ssh_key", "secret": "vault:key#private", **account}
    key["probe"] = f"{gate} && {WITH_KEY % '$SECRET_FILE'}"
    start(site, vault, {"password": password, "key": key}, tickets=receiver.settings)
    site.minion()

    def opens(secret):
        machine.path("/run/try").write_text(secret)
        by_password = f"sshpass -f /run/try {SSH} -o PubkeyAuthentication=no robot@127.0.0.1 true"
        command = WITH_KEY % "/run/try" if "PRIVATE" in secret else by_password
        return (
            machine.run("sh", "-c", f"chmod 600 /run/try; {command}", check=False).returncode == 0
        )

    def state():
        return machine.sh("grep ^robot: /etc/shadow; cat ~robot/.ssh/authorized_keys")

    before, flag = state(), write(tmp_path / "broken", "")
    assert [rotate(site, name)["status"] for name in ("password", "key")] == ["failed"] * 2
    assert state() == before
    flag.unlink()
    assert [rotate(site, name)["status"] for name in ("password", "key")] == ["ok"] * 2
    new, second = vault.get("robot")["password"], vault.get("key")["private"]
    assert [opens(each) for each in (new, second, first)] == [True, True, False]

    # An exposed key stays out, even though its replacement is rolled back.
    flag.touch()
    assert "NOT replaced" in expose(site, receiver, "key")
    assert not opens(second)
    flag.unlink()
    assert rotate(site, "key")["status"] == "ok"
    assert opens(third := vault.get("key")["private"])
    machine.sh("usermod --lock robot")
    assert "has been replaced" in expose(site, receiver, "password")
    shadow, line = state().splitlines()
    assert shadow.startswith("robot:!$") and line.startswith("no-pty ssh-ed25519 ")
    machine.sh("usermod --unlock robot")
    assert opens(last := vault.get("robot")["password"]) and last != new
    assert not leaks(site, new, last, *(key.splitlines()[3] for key in (first, second, third)))
