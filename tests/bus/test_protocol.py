"""The published vectors, and a short fuzzing run that starts from them."""

import subprocess
import sys
from importlib.util import find_spec

import msgspec
import pytest

from sentinel.bus import enrolment, wire
from sentinel.bus.enrolment import EnrolmentProofs
from sentinel.bus.keys import CurveKey, Token
from sentinel.master.syndic.records import Passed
from sentinel.model.records import Record

from support.project import PROJECT
from support.vectors import GIVEN, READERS, REFUSALS, VECTORS


@pytest.mark.parametrize("vector", VECTORS, ids=lambda each: f"{each['kind']}: {each['name']}")
def test_a_vector_is_accepted_or_rejected_as_published(vector):
    read, data = READERS[vector["kind"]], bytes.fromhex(vector["hex"])
    if vector["accept"]:
        assert read(data) is not None
    else:
        with pytest.raises(REFUSALS):
            read(data)


def test_a_minion_sends_the_published_bytes():
    published = {each["name"]: bytes.fromhex(each["hex"]) for each in VECTORS}
    offer = READERS["offer"](published["by the pinned identity"])
    papers = EnrolmentProofs(Token(GIVEN["token"].decode()), CurveKey(GIVEN["previous_secret"]))
    key = CurveKey(GIVEN["minion_secret"])
    sent = enrolment.frame(enrolment.build_request(offer, "web1", key, papers, GIVEN["nonce"]))
    assert sent == published["with a token and a previous key"]
    assert GIVEN["token"] not in sent


def test_every_message_is_described():
    manual = (PROJECT / "docs/develop/protocol.md").read_text()
    for union in (wire.FromMinion, wire.FromMaster, Record, Passed):
        for message in msgspec.inspect.type_info(union).types:
            # A heartbeat has a row for each direction; the minion's comes first.
            row, *_ = [
                line for line in manual.splitlines() if line.startswith(f"| `{message.tag}` ")
            ]
            assert all(f"`{field.name}`" in row for field in message.fields), row


@pytest.mark.external
def test_a_short_fuzzing_run_finds_nothing(tmp_path):
    if not find_spec("atheris"):
        pytest.skip("atheris is not installed")
    argv = (sys.executable, "-m", "fuzz", "--seconds=1", "--seed=1", f"--found={tmp_path}")
    done = subprocess.run(argv, cwd=PROJECT / "tests", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stderr.count("Done ") == 2
