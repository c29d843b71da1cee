"""No restore brings back a key or a token that was revoked since the backup."""

import errno
import json
import os
import shutil
from contextlib import closing

import pyrage
import pytest

from sentinel.bus.enrolment import EnrolmentRequest
from sentinel.bus.keys import Token
from sentinel.cli.main import main
from sentinel.control.access import invitations, revocations, tokens
from sentinel.control.access.keyring import Keyring
from sentinel.core.config.loader import load_master
from sentinel.core.store.location import open_master_store

from support.site import write

NAMES = ("kept", "deleted", "rejected", "replaced", "rotated", "forgiven")


class Master:
    """A stopped master with a backup, and with revocations of every kind after that backup."""

    def __init__(self, root):
        self.folder, self.backup = root / "master", root / "backup.age"
        key = pyrage.x25519.Identity.generate()
        self._identity = write(root / "age.key", str(key))
        write(self.folder / "master", f"root_dir: {root / 'host'}")
        assert main(["-c", str(self.folder), "init"]) == 0
        self.paths = load_master(self.folder).paths
        self.keys = {name: os.urandom(32) for name in (*NAMES, "new", "next")}
        with self.opened() as store:
            keyring = Keyring(store, 100)
            for name in NAMES:
                keyring.enrol(name, self.keys[name])
            keyring.change("accept", keyring.matching(), "ops")
            with store.transaction() as tx:
                for name in ("kept", "revoked"):
                    tokens.create(tx, name, ("admin",), 3600, by="ops")
            self.invited = {
                name: invitations.new_token(store, name, 3600, "ops", master_finger="ab" * 32)
                for name in ("open", "used", "withdrawn")
            }
        backup = ["backup", str(self.backup), "--recipient", str(key.to_public())]
        assert main(["-c", str(self.folder), *backup]) == 0
        shutil.copytree(self.paths.state, root / "snapshot")
        with self.opened() as store:
            self._revoke(store, Keyring(store, 100))

    def _revoke(self, store, keyring):
        keyring.change("delete", keyring.matching("deleted"), "ops")
        for name in ("rejected", "forgiven"):
            keyring.change("reject", keyring.matching(name), "ops")
        keyring.change("accept", keyring.matching("forgiven"), "ops")
        assert keyring.enrol("replaced", self.keys["new"]) == "denied"
        keyring.change("accept", [k for k in keyring.matching() if k.state == "denied"], "ops")
        rotation = EnrolmentRequest("rotated", self.keys["next"], previous=self.keys["rotated"])
        used = EnrolmentRequest("used", os.urandom(32), Token(self.invited["used"]["token"]).public)
        assert keyring.admit(rotation) == keyring.admit(used) == "accepted"
        invitations.withdraw(store, self.invited["withdrawn"]["invitation"], "ops")
        with store.transaction() as tx:
            tokens.revoke(tx, "revoked", by="ops")

    def opened(self):
        store = open_master_store(load_master(self.folder))
        revocations.keep_file_in_sync(store, self.paths)
        return closing(store)

    def restore(self, *flags):
        for folder in (self.folder, self.paths.keys.parent, self.paths.state):
            shutil.rmtree(folder, ignore_errors=True)
        command = ["restore", self.backup, "--identity", self._identity, *flags]
        return main(["-c", str(self.folder), *map(str, command)])

    def valid(self):
        names = {public: name for name, public in self.keys.items()}
        with self.opened() as store:
            return (
                {names[public] for public in Keyring(store, 100).accepted.values()},
                {token.name for token in tokens.live(store)},
                {each.minion for each in invitations.current(store)},
            )


UNREVOKED, NOTHING = ({"kept", "next", "forgiven"}, {"kept"}, {"open"}), (set(), set(), set())


@pytest.fixture
def master(tmp_path):
    return Master(tmp_path)


def test_on_the_same_host_only_what_was_revoked_stays_out(master, capsys):
    assert master.restore() == 0
    assert "7 later revocation(s) were applied" in capsys.readouterr().err
    assert master.valid() == UNREVOKED


def test_a_store_that_other_tools_put_back_learns_of_them_too(master, tmp_path):
    shutil.rmtree(master.paths.state)
    (tmp_path / "snapshot").rename(master.paths.state)
    assert master.valid() == UNREVOKED


def test_a_list_that_could_not_be_written_is_not_taken_for_complete(master, monkeypatch):
    def no_space(fd):
        raise OSError(errno.ENOSPC, "No space left on device")

    with master.opened() as store, monkeypatch.context() as patch:
        patch.setattr(revocations.os, "fsync", no_space)
        with store.transaction() as tx:
            tokens.revoke(tx, "kept", by="ops")
    assert (master.restore(), master.valid()) == (0, NOTHING)


def test_on_a_new_host_nothing_is_valid_without_the_list(master, tmp_path, capsys):
    saved = revocations.file_of(master.paths).rename(tmp_path / "saved.jsonl")
    capsys.readouterr()
    assert master.restore("--out=json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["held"], report["tokens_revoked"]) == (sorted(NAMES), ["kept", "revoked"])
    assert master.valid() == NOTHING
    # The list that this host has started since knows no more than the backup did.
    assert (master.restore(), master.valid()) == (0, NOTHING)

    with master.opened() as store:
        keyring = Keyring(store, 100)
        rotation = EnrolmentRequest("rotated", master.keys["next"], previous=master.keys["rotated"])
        assert keyring.admit(rotation) == "denied"
        keyring.change("accept", keyring.candidates("accept", "rotated", []), "ops")
        assert keyring.admit(rotation) == "accepted"

    assert master.restore("--revocations", write(tmp_path / "bad", saved.read_text()[:-9])) == 2
    assert "damaged" in capsys.readouterr().err and not master.folder.exists()
    assert (master.restore("--revocations", saved), master.valid()) == (0, UNREVOKED)
