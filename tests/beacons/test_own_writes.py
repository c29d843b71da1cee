"""Sentinel's own writes are told apart from everyone else's, however closely they follow."""

import os

import pytest

from sentinel.model.errors import SentinelError
from sentinel.plugin.host import Ownership

from support.site import sentinel, write


@pytest.fixture
def conf(watcher):
    (path := write(watcher.files / "conf", "good\n")).chmod(0o644)
    return path


def repair(watcher, path):
    watcher.host.write(str(path), [b"good\n"], Ownership(mode=0o644))


def test_every_way_that_a_job_writes_is_its_own(watcher, conf):
    host, at = watcher.integrity().host, lambda name: str(watcher.files / name)
    host.write(at("conf"), [b"new"])
    host.append_lines(at("conf"), b"line\n")
    host.overwrite(at("conf"), b"in place")
    host.set_ownership(at("conf"), Ownership(mode=0o600))
    host.touch(at("conf"), 1, 1)
    host.make_directory(at("d"), Ownership(mode=0o750))
    host.touch(at("d/empty"), None, None)
    host.append_lines(at("d/log"), b"first\n")
    host.link(at("conf"), "d/log")
    host.remove(at("d/empty"))
    host.rename(at("d"), at("e"))
    host.remove(at("e"))
    told = watcher.summary()
    assert {who for who, *_ in told} == {"own"}
    assert [f"{change} {name}" for _, change, name in told] == [
        *["modified conf"] * 3,
        *("attributes conf", "created d", "created d/empty", "created d/log", "modified conf"),
        *("deleted d/empty", "created e", "deleted d", "created e/log", "deleted d/log"),
        *("deleted e", "deleted e/log"),
    ]
    assert list(watcher.call("integrity.status")) == [at("fence0")]


def test_a_write_by_another_name_or_to_a_large_file_is_still_its_own(watcher, conf, tmp_path):
    (tmp_path / "alias").symlink_to(watcher.files)
    watcher.integrity(max_hash_size=10)
    watcher.host.write(f"{tmp_path}/alias/conf", [b"more than ten bytes\n"])
    watcher.host.append_lines(str(conf), b"and more\n")
    watcher.host.set_ownership(str(conf), Ownership(mode=0o600))
    assert [who for who, *_ in watcher.summary()] == ["own"] * 3


def test_an_edit_is_reported_while_a_write_is_under_way(watcher, conf):
    """Pitfall 24."""

    def meanwhile(draft):
        conf.write_text("bad\n")
        assert watcher.summary() == [("other", "modified", "conf")]

    watcher.integrity().host.write(str(conf), [b"good\n"], check=meanwhile)
    assert watcher.summary() == [("own", "modified", "conf")]


def test_an_edit_of_the_draft_is_not_taken_for_sentinels(watcher, conf):
    def tamper(draft):
        with open(draft, "a") as file:
            file.write("bad\n")

    watcher.integrity().host.write(str(conf), [b"new\n"], check=tamper)
    assert watcher.summary() == [("own", "modified", "conf"), ("other", "modified", "conf")]


def test_edits_on_both_sides_of_a_repair_are_reported_though_none_was_seen(watcher, conf):
    watcher.integrity().stop()
    for _ in range(2):
        conf.write_text("bad\n")
        repair(watcher, conf)
    conf.write_text("bad\n")
    assert [who for who, *_ in watcher.start().summary()] == ["other", "own"] * 2 + ["other"]


def test_the_same_tampering_straight_after_a_repair_is_reported(watcher, conf):
    watcher.integrity(contested_after=100)
    conf.write_text("bad\n")
    watcher.take()
    for _ in range(20):
        repair(watcher, conf)
        conf.write_text("bad\n")
        own, other = watcher.take(2)
        assert own.tag == "sentinel/minion/web1/integrity/own"
        assert other.data["diff"].endswith("-good\n+bad\n")
    assert watcher.rest() == []


def test_a_wrong_file_that_is_made_wrong_again_is_reported_again(watcher, conf):
    """A repair may have run in between, and found nothing to do."""
    watcher.integrity()
    conf.write_text("bad\n")
    watcher.take()
    watcher.stop()
    conf.write_text("good\n")
    write(conf.with_name("next"), "bad\n").replace(conf)
    assert watcher.start().summary() == [("other", "modified", "conf")]


def test_a_mark_excuses_only_one_write(watcher, conf):
    watcher.integrity().host.write(str(conf), [b"new\n"])
    watcher.take()
    for text in ("bad\n", "new\n", "good\n"):
        conf.write_text(text)
        assert watcher.take()[0].tag.startswith("sentinel/beacon/")


def test_a_failed_write_excuses_nothing(watcher, conf):
    def refuse(draft):
        raise SentinelError("no")

    with pytest.raises(SentinelError):
        watcher.integrity().host.write(str(conf), [b"new\n"], check=refuse)
    conf.write_text("new\n")
    assert watcher.summary() == [("other", "modified", "conf")]


def test_setting_the_mode_does_not_bless_the_content(watcher, conf):
    watcher.integrity()
    conf.write_text("bad\n")
    watcher.host.set_ownership(str(conf), Ownership(mode=0o600))
    assert watcher.summary() == [("other", "modified", "conf"), ("own", "attributes", "conf")]
    assert watcher.call("integrity.status")[str(conf)] == "modified"


def test_a_call_in_another_process_is_sentinels_own(watcher, conf):
    watcher.integrity()
    sentinel("call", "-c", watcher.folder, "state.single", "file.managed", conf, "contents=new")
    assert watcher.summary() == [("own", "modified", "conf")]


def test_accepting_makes_a_change_the_baseline(watcher, conf):
    watcher.integrity()
    conf.write_text("new\n")
    made = write(watcher.files / "made", "x")
    watcher.take(2)
    assert watcher.call("integrity.status") == {str(conf): "modified", str(made): "created"}
    assert watcher.call("integrity.accept", str(conf)) == {str(conf): "modified"}
    assert watcher.call("integrity.status") == {str(made): "created"}
    assert watcher.take()[0].tag == "sentinel/minion/web1/integrity/accepted"
    assert watcher.call("integrity.accept", str(watcher.files)) == {str(made): "created"}
    watcher.take()

    watcher.stop()
    conf.write_text("while stopped\n")
    watcher.call("integrity.accept", str(conf))
    assert watcher.start().summary() == [("accepted", "modified", "conf")]
    with pytest.raises(SentinelError, match="no integrity beacon watches"):
        watcher.call("integrity.accept", str(watcher.folder))


@pytest.mark.parametrize("is_extra", [False, True])
def test_a_file_that_keeps_being_changed_back_raises_one_alert(watcher, conf, is_extra):
    watcher.integrity()
    path = watcher.files / "extra" if is_extra else conf
    for _ in range(6):
        path.write_text("bad\n")
        watcher.host.remove(str(path)) if is_extra else repair(watcher, path)
    told = [who for who, *_ in watcher.summary()]
    assert told == ["other", "own"] * 3 + ["other", "contested", "own"] + ["other", "own"] * 2


def test_no_marks_pile_up_once_the_beacon_is_gone(watcher, conf):
    watcher.integrity().start(log={"file": os.devnull, "tags": {}})
    watcher.host.write(str(conf), [b"new\n"])
    for table in ("own_writes", "watched_paths", "integrity_files"):
        assert watcher.services.store.query(f"SELECT * FROM {table}") == []
