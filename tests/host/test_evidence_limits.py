"""The limits on collecting evidence, and what the master takes from a minion."""

import hashlib
import io
import json
import os
import threading
import zipfile

import pytest

from sentinel.control import evidence_store
from sentinel.host.evidence import archive, collector, sources
from sentinel.model.errors import Invalid, Refused
from sentinel.model.evidence import PIECE_BYTES, EvidenceMetadata, evidence_id

QUOTA = 1 << 20


@pytest.fixture
def collect(tmp_path):
    def run(paths=(), max_size=32 << 20, timeout=60):
        (path := tmp_path / "archive").touch()
        request = collector.Request(None, None, [*map(str, paths)], max_size, timeout)
        summary = collector.collect(path, request, {})
        with path.open("rb") as file:
            assert archive.verify(file).problems == []
        with zipfile.ZipFile(path) as packed:
            return summary, json.loads(packed.read("manifest.json"))["files"], path.stat().st_size

    return run


def test_an_archive_keeps_within_its_size_and_says_what_was_cut(collect, tmp_path):
    (loot := tmp_path / "loot").mkdir()
    for number in range(8):
        (loot / str(number)).write_bytes(os.urandom(1 << 20))
    summary, files, size = collect([loot], max_size=2 << 20)
    assert size <= 2 << 20
    assert (files[f"files{loot}/0"]["cut"], files[f"files{loot}/0"]["size"]) == (
        "too large",
        1 << 19,
    )
    assert summary["missing"][str(loot)] == "out of room"


def test_a_source_that_never_ends_costs_no_other(collect, monkeypatch, cleanup):
    cleanup.callback((never := threading.Event()).set)

    def rows():
        yield b"first\n"
        never.wait()

    monkeypatch.setattr(sources, "processes", lambda: iter([sources.Item("stuck", {}, rows())]))
    summary, files, _ = collect(timeout=4)
    assert (files["stuck"]["size"], files["stuck"]["cut"]) == (6, "out of time")
    assert summary["missing"]["processes"] == "out of time"
    assert "files/etc/passwd" in files


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_archive_that_a_full_disk_cut_short_ends_quietly():
    with open("/dev/full", "r+b", buffering=0) as file:
        writer = archive.Writer(file, 1 << 20)
        with pytest.raises(OSError, match="No space"):
            writer.add("note", {}, [b"some evidence"], 100)
        writer.close()
    del writer


def test_every_changed_byte_is_noticed(tmp_path):
    with (tmp_path / "archive").open("w+b") as file:
        writer = archive.Writer(file, 1 << 20)
        writer.add("note", {}, [b"some evidence"], 100)
        writer.finish({})
    sound = (tmp_path / "archive").read_bytes()
    assert archive.verify(io.BytesIO(sound)).problems == []
    for place, byte in enumerate(sound):
        changed = sound[:place] + bytes([byte ^ 8]) + sound[place + 1 :]
        assert archive.verify(io.BytesIO(changed)).problems, place


def label_of(content):
    return EvidenceMetadata(hashlib.sha256(content).hexdigest(), len(content), 0)


def test_pieces_out_of_turn_are_dropped_and_each_minion_has_its_own(store):
    label = label_of(content := os.urandom(PIECE_BYTES + 10))
    first, last = (0, content[:PIECE_BYTES]), (PIECE_BYTES, content[PIECE_BYTES:])
    held = [
        evidence_store.receive(store, "web1", label, *piece, QUOTA)
        for piece in (last, first, first)
    ]
    assert held == [0, PIECE_BYTES, PIECE_BYTES]
    assert evidence_store.receive(store, "web2", label, *last, QUOTA) == 0
    assert evidence_store.receive(store, "web1", label, *last, QUOTA) == label.size
    assert (
        b"".join(evidence_store.pieces(store, evidence_id("web1", label.sha256), label.size))
        == content
    )


def test_a_minion_cannot_store_more_or_other_than_it_announced(store):
    label = label_of(b"right")
    with pytest.raises(Invalid, match="length"):
        evidence_store.receive(store, "web1", label, 0, b"far too long", QUOTA)
    with pytest.raises(Invalid, match="another size"):
        evidence_store.receive(
            store, "web1", EvidenceMetadata(label.sha256, 1 << 30, 0), 0, b"", QUOTA
        )
    with pytest.raises(Invalid, match="SHA-256"):
        evidence_store.receive(store, "web1", label, 0, b"wrong", QUOTA)
    assert evidence_store.listing(store, None) == []
    for number in range(16):
        evidence_store.receive(store, "web1", label_of(bytes([number])), 0, b"", QUOTA)
    with pytest.raises(Refused, match="web1 has used"):
        evidence_store.receive(store, "web1", label, 0, b"right", QUOTA)
    assert evidence_store.receive(store, "web2", label, 0, b"right", QUOTA) == label.size
