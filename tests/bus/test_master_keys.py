"""Rotating the master's keys, and keeping its identity offline."""

import json
import os
import shutil

import msgspec
import pytest

from sentinel.bus import key_rotation, keys
from sentinel.bus.enrolment import Offer
from sentinel.bus.keys import KeyRotation, MasterKeys, Signer, fingerprint, rotation_statement
from sentinel.control.audit import chain, exports, signed_checkpoints
from sentinel.control.audit.verifier import Verifier
from sentinel.core.config.loader import load_minion
from sentinel.minion.identity import trust
from sentinel.model.errors import Invalid, Refused

from support.site import write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")  # The keys are files.


def test_minions_follow_rotations_that_they_missed_and_the_audit_trail_holds(site, tmp_path):
    first = site.start_master(audit_checkpoint_interval=0.1).ask("key.list")[0]["master"]
    pinned, away = site.minion("pinned", master_finger=first), site.minion("away")
    site.await_events("sentinel/audit/checkpoint")
    away.stop()

    second = site.json("run", "key.rotate_master")
    until(lambda: second in pinned.log())
    until(site.is_up)
    usb, usb2 = tmp_path / "usb", tmp_path / "usb2"
    site.cli("key", "offline", usb)
    until(lambda: site.master.log().count("the master listens") == 3)
    assert "--identity" in site.cli("key", "rotate-master", status=2).stderr
    third = site.json("key", "rotate-master", "--identity", usb, "--save", usb2)["master_finger"]
    until(lambda: third in pinned.log())
    assert not (site.master.keys / "identity.key").exists()

    away.start()
    site.await_minion("away")
    site.await_minion("pinned")
    replies = site.run("*", "key.finger_master")
    assert [replies[name]["return"] for name in ("away", "pinned")] == [third, third]

    checkpoints = site.events("sentinel/audit/checkpoint")
    assert len({each["data"]["key"] for each in checkpoints}) >= 3
    lines = site.cli("audit", "export").stdout.encode().splitlines()
    assert [
        json.loads(each)["entry"]["data"]["act"] for each in lines if b'"key.master"' in each
    ] == [
        "rotate",
        "offline",
        "rotate",
    ]
    for finger, is_ours in ((first, True), (third, True), (fingerprint(b"stranger"), False)):
        verifier = Verifier(
            finger, [signed_checkpoints.parse(e["data"]) for e in checkpoints], is_export=True
        )
        verifier.check(lines)
        assert (not verifier.faults, verifier.matched) == (is_ours, len(checkpoints) * is_ours)


def offer_of(held, *forged):
    handovers = (*forged, *held.history.handovers)
    return Offer(held.identity, held.transport.public, held.endorsement, bytes(32), handovers)


def test_a_retired_key_is_worth_nothing_to_a_minion_that_has_followed(tmp_path):
    old = MasterKeys(folder := tmp_path / "keys")
    shutil.copytree(folder, stolen := tmp_path / "stolen")
    write(tmp_path / "minion", f"master_finger: '{fingerprint(old.identity)}'")
    config, stranger = load_minion(tmp_path), MasterKeys(tmp_path / "stranger")
    signature = stranger.sign(rotation_statement(old.identity, stranger.identity))
    with pytest.raises(Refused, match="not master_finger"):
        trust(config).check(offer_of(stranger, KeyRotation(old.identity, signature, signature)))
    for each in (folder, stolen):
        key_rotation.plan_rotation(each).apply()
    trust(config).check(offer_of(MasterKeys(folder)))
    for thief in (old, MasterKeys(stolen)):
        with pytest.raises(Refused, match="latest successor"):
            trust(config).check(offer_of(thief))


def test_neither_a_retired_key_nor_a_false_forerunner_can_seal_an_export(tmp_path):
    old, stranger = MasterKeys(tmp_path), MasterKeys(tmp_path / "stranger")
    key_rotation.plan_rotation(tmp_path).apply()
    new, start = MasterKeys(tmp_path), chain.Link(0, "", chain.GENESIS)

    def faults(closer, witness, pedigree=new.history):
        checkpoint = signed_checkpoints.sign(witness, "checkpoint", start)
        verifier = Verifier(fingerprint(new.identity), [checkpoint], is_export=True)
        lines = (
            exports.key_history_line(pedigree),
            exports.checkpoint_line(signed_checkpoints.sign(closer, "end", start)),
        )
        verifier.check(line.encode() for line in lines)
        return [fault.reason.split()[1] for fault in verifier.faults]

    assert (faults(new, old), faults(old, old)) == ([], ["end"])
    claim = stranger.sign(rotation_statement(stranger.identity, new.identity))
    forged = msgspec.structs.replace(
        new.history, handovers=(KeyRotation(stranger.identity, claim, claim),)
    )
    assert faults(new, stranger, forged) == ["checkpoint"]


@pytest.mark.parametrize("writes", range(3))
def test_a_rotation_that_is_cut_short_is_finished(tmp_path, monkeypatch, writes):
    old = MasterKeys(folder := tmp_path / "keys")
    plan, allowed = key_rotation.plan_rotation(folder, None, tmp_path / "usb"), iter(range(writes))
    replace_file = keys.replace_file
    with monkeypatch.context() as patch:
        patch.setattr(keys, "replace_file", lambda *args: (next(allowed), replace_file(*args)))
        with pytest.raises(StopIteration):
            plan.apply()
    new = MasterKeys(folder)
    assert new.history.identities() == [
        Signer(keys.read_key(tmp_path / "usb")).public,
        old.identity,
    ]
    assert sorted(os.listdir(folder)) == ["deputy.key", "pedigree.json", "transport.key"]
    with pytest.raises(Invalid, match="holds another key"):
        key_rotation.plan_rotation(folder, tmp_path / "usb", tmp_path / "usb")
