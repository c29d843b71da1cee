"""No job writes through a link that was put in a watched path's place."""

import shutil

import pytest

from sentinel.minion.context import MinionContext
from sentinel.model.errors import SentinelError
from sentinel.model.events import Cause
from sentinel.plugin.context import JobInfo

from support.site import write


@pytest.fixture
def other(tmp_path):
    (path := write(tmp_path / "elsewhere/conf", "other\n")).chmod(0o644)
    yield path
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("other\n", 0o644)


def repair(watcher, function, path, **arguments):
    context = MinionContext(watcher.services, JobInfo(cause=Cause("0" * 32, rule="restore")))
    (result,) = context.call("state.single", function, str(path), **arguments).values()
    return result


def test_a_repair_replaces_the_link_and_gives_the_mode_back(watcher, other):
    (path := write(watcher.files / "conf", "good\n")).chmod(0o600)
    watcher.integrity()
    path.unlink()
    path.symlink_to(other)
    for function, arguments in (("file.append", {"text": "x"}), ("file.managed", {"mode": "600"})):
        assert (
            "nothing is written through it"
            in repair(watcher, function, path, **arguments)["comment"]
        )
    for call in (("file.write", "x"), ("file.append", "x"), ("file.set_mode", "0666")):
        with pytest.raises(SentinelError, match="nothing is written through it"):
            watcher.call(call[0], str(path), call[1])
    assert repair(watcher, "file.managed", path, contents="good")["result"]
    assert (path.lstat().st_mode, path.read_text()) == (0o100600, "good\n")
    path.chmod(0o666)
    assert repair(watcher, "file.managed", path, contents="good")["result"]
    assert path.lstat().st_mode == 0o100600


def test_a_link_in_a_folders_place_is_refused(watcher, other):
    path = write(watcher.files / "conf.d/conf", "good\n")
    watcher.integrity()
    shutil.rmtree(path.parent)
    path.parent.symlink_to(other.parent)
    assert "integrity.accept" in repair(watcher, "file.managed", path, contents="good")["comment"]


def test_a_link_that_is_in_the_baseline_or_was_accepted_is_followed(watcher, tmp_path):
    first, second = write(tmp_path / "first", ""), write(tmp_path / "second", "")
    (path := watcher.files / "conf").symlink_to(first)
    watcher.integrity()
    repair(watcher, "file.managed", path, contents="1")
    path.unlink()
    path.symlink_to(second)
    watcher.call("integrity.accept", str(path))
    repair(watcher, "file.managed", path, contents="2")
    assert (first.read_text(), second.read_text(), path.is_symlink()) == ("1\n", "2\n", True)
