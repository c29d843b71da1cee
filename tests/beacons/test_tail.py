"""Following a log file."""

import gzip
import itertools
import json
import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentinel.beacons import file_watcher, tail
from sentinel.beacons.tail import FileSource

from support.site import append
from support.waiting import until


class Follower:
    """A source that can be stopped and started again from its stored position."""

    def __init__(self, path):
        self.path, self.lines, self.losses = path, [], []
        self.source = FileSource([str(path)], None)

    def read(self):
        while True:
            reading = self.source.read()
            self.lines += reading.lines
            self.losses += self.source.losses
            self.source.losses.clear()
            if not reading.lines:
                return [line.text for line in self.lines]

    def stop(self):
        self.stored = json.dumps(self.source.position())
        self.source.close()

    def start(self):
        self.source = FileSource([str(self.path)], json.loads(self.stored))


@pytest.fixture
def follower(tmp_path):
    append(tmp_path / "log", "history")
    follower = Follower(tmp_path / "log")
    yield follower
    follower.source.close()


class Log:
    """Rotates as logrotate does. Each write gets a later time, as it would over hours."""

    def __init__(self, path):
        self.path, self.written, self._clock = path, [], itertools.count(1_700_000_000)
        self._write("history")

    def _write(self, text):
        append(self.path, text)
        os.utime(self.path, (now := next(self._clock), now))

    def write(self):
        self.written.append(f"line {len(self.written)}")
        self._write(self.written[-1])

    def _make_room(self):
        for number in range(40, 0, -1):
            for suffix in ("", ".gz"):
                if (old := Path(f"{self.path}.{number}{suffix}")).exists():
                    old.rename(f"{self.path}.{number + 1}{suffix}")
        return Path(f"{self.path}.1")

    def rename(self):
        self.path.rename(self._make_room())
        self.path.touch()

    def copytruncate(self):
        shutil.copy2(self.path, self._make_room())
        os.truncate(self.path, 0)

    def compress(self):
        if (plain := Path(f"{self.path}.1")).exists():
            Path(f"{plain}.gz").write_bytes(gzip.compress(plain.read_bytes()))
            shutil.copystat(plain, f"{plain}.gz")
            plain.unlink()


STEPS = ("write", "write", "rename", "copytruncate", "compress", "read", "stop")


@settings(max_examples=600)
@given(st.lists(st.sampled_from(STEPS), max_size=14))
def test_each_line_is_read_once_and_in_order_whatever_happens(steps):
    with tempfile.TemporaryDirectory() as folder:
        log = Log(Path(folder, "log"))
        follower, running = Follower(log.path), True
        for step in (*steps, "read"):
            if step == "read":
                if not running:
                    follower.start()
                follower.read()
            elif step != "stop":
                getattr(log, step)()
            elif running:
                follower.stop()
            running = step == "read" or (running and step != "stop")
        follower.stop()
    assert [line.text for line in follower.lines] == log.written
    assert len({line.key for line in follower.lines}) == len(log.written)
    assert follower.losses == []


def test_half_a_line_waits_for_its_end(follower):
    with follower.path.open("ab", buffering=0) as log:
        log.write(b"\xef\xbb\xbfone\r\ntw")
        assert follower.read() == ["one"]
        log.write(b"o\n")
    assert follower.read() == ["one", "two"]


def test_a_writer_that_stays_with_the_renamed_file_is_still_heard(follower):
    follower.path.rename(old := follower.path.with_name("anything"))
    append(follower.path, "new")
    follower.read()
    follower.stop()
    append(old, "late")
    follower.start()
    assert follower.read() == ["new", "late"]


def test_a_writer_that_keeps_its_offset_after_truncation_is_heard(follower):
    with follower.path.open("r+b", buffering=0) as log:
        log.truncate(0)
        log.seek(1_000_000)
        log.write(b"after the hole\n")
    assert (follower.read(), follower.losses) == (["after the hole"], [])


@pytest.mark.parametrize("length", [(64 << 10) + 1, 5 << 20])
def test_an_overlong_line_is_skipped_whole_and_counted(follower, length):
    append(follower.path, "before", "x" * length, "y" * (64 << 10))
    assert follower.read() == ["before", "y" * (64 << 10)]
    assert [loss["lines"] for loss in follower.losses] == [1]


def test_a_log_replaced_without_trace_while_stopped_is_reported(follower):
    follower.stop()
    follower.path.unlink()
    append(follower.path, "fresh start")
    follower.start()
    assert follower.read() == ["fresh start"]
    assert "no rotation of it is left" in follower.losses[0]["reason"]


def test_a_rotation_compressed_with_a_fresh_time_is_not_read_again(follower):
    append(follower.path, "one")
    follower.path.rename(rotated := follower.path.with_name("log.1"))
    follower.path.touch()
    follower.read()
    follower.stop()
    Path(f"{rotated}.gz").write_bytes(gzip.compress(rotated.read_bytes()))
    rotated.unlink()
    for _ in range(3):
        follower.start()
        follower.read()
        follower.stop()
    append(follower.path, "two")
    follower.start()
    assert (follower.read(), follower.losses) == (["one", "two"], [])


def test_a_log_replaced_by_a_copy_of_itself_is_not_read_again(follower):
    append(follower.path, *(lines := [f"line {n}" for n in range(200)]))
    follower.read()
    shutil.copy(follower.path, copy := follower.path.with_name("sedXYZ"))
    copy.rename(follower.path)
    append(follower.path, "more")
    assert follower.read() == [*lines, "more"]


def test_an_empty_log_that_fills_and_rotates_while_stopped_is_read(tmp_path):
    (tmp_path / "log").touch()
    (follower := Follower(tmp_path / "log")).stop()
    append(follower.path, "unseen")
    follower.path.rename(tmp_path / "log.1")
    append(follower.path, "new")
    follower.start()
    assert follower.read() == ["unseen", "new"]
    follower.stop()


def test_a_rotation_removed_before_it_was_read_is_reported(follower):
    append(follower.path, *(f"{n:0100}" for n in range(5000)))
    follower.path.rename(rotated := follower.path.with_name("log.1"))
    follower.source.read()
    follower.stop()
    rotated.unlink()
    follower.start()
    follower.read()
    assert "removed before it had been read" in follower.losses[0]["reason"]


def test_a_log_that_appears_later_is_read_from_its_start(tmp_path):
    follower = Follower(tmp_path / "later/log")
    assert "there is no" in follower.source.problem()
    follower.path.parent.mkdir()
    append(follower.path, "first")
    assert (follower.read(), follower.source.problem()) == (["first"], None)
    follower.stop()


def test_a_write_wakes_the_reader_with_no_poll(follower, monkeypatch):
    monkeypatch.setattr(file_watcher, "LONGEST_WAIT", 3600)

    def read_on():
        while not follower.read():
            follower.source.wait()

    (reader := threading.Thread(target=read_on, daemon=True)).start()
    reader.join(0.2)
    append(follower.path, "wake up")
    reader.join(30)
    assert [line.text for line in follower.lines] == ["wake up"]


def test_of_many_logs_only_the_one_that_grew_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("sentinel.beacons.file_watcher.LONGEST_WAIT", 3600)
    logs = [tmp_path / f"site{n}.log" for n in range(50)]
    for log in logs:
        log.write_text("old\n")
    source, opened = tail.open_log(str(tmp_path / "*.log"), None), []
    assert source.read().lines == []
    read = tail.FileSource.read
    monkeypatch.setattr(tail.FileSource, "read", lambda self: opened.append(self) or read(self))
    append(logs[7], "first")
    assert [line.text for line in source.read().lines] == ["first"]
    assert [each.description for each in opened] == [str(logs[7])]

    logs[9].rename(rotated := tmp_path / "site9.log.1")
    append(rotated, "second")
    append(logs[9], "third")
    assert [line.text for _ in range(3) for line in source.read().lines] == ["second", "third"]
    source.close()


def test_a_log_that_was_long_empty_is_copied_and_emptied_unseen(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "_SETTLED_NANOSECONDS", 10**8)
    (log := tmp_path / "a.log").touch()
    source = FileSource([str(log)], None)
    until(lambda: not source.read().lines and source._searched)
    append(log, "first")
    shutil.copy(log, tmp_path / "a.log.1")
    log.write_text("")
    assert [line.text for line in source.read().lines] == ["first"]
    source.close()
