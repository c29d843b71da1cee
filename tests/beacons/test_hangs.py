"""A beacon that hangs or exits is reported and started again, and the others go on."""

import os
import threading

import pytest

from sentinel.plugin import folder as plugins

from support.site import write
from support.waiting import until

#: Each call of `poll` does what the next line of a file says.
SCRIPTED = """
    import sys
    from pathlib import Path

    def poll(options, memory):
        script = Path(options["script"])
        step, _, rest = script.read_text().partition(" ")
        script.write_text(rest)
        if step == "hang":
            Path(options["pipe"]).read_text()
        if step == "exit":
            sys.exit(3)
        return [{"tag": "step", "path": step}] if step else []
    """


@pytest.fixture
def start(watcher, tmp_path, monkeypatch):
    def start(script):
        os.mkfifo(tmp_path / "pipe")
        write(tmp_path / "plugins/beacons/scripted.py", SCRIPTED)
        monkeypatch.setattr(plugins, "__path__", [str(tmp_path / "plugins")])
        options = {"script": str(write(tmp_path / "script", script)), "pipe": f"{tmp_path}/pipe"}
        options |= {"interval": 0.05, "hung_after": 0.3}
        watcher.start(scripted=options, integrity={"paths": [str(watcher.files)]})

    return start


def threads():
    return sum(thread.name == "beacon scripted" for thread in threading.enumerate())


def test_a_hung_beacon_is_replaced_and_its_late_events_are_dropped(watcher, start, tmp_path):
    start("hang second")
    assert "hung" in watcher.await_notices("scripted/failed")[0]["reason"]
    watcher.await_notices("scripted/recovered")
    assert watcher.change() == {"path": "second"}
    (tmp_path / "pipe").write_text("")
    until(lambda: threads() == 1)
    assert watcher.rest() == []


def test_hung_threads_do_not_pile_up(watcher, start, tmp_path):
    start("hang hang hang fourth")
    until(lambda: watcher.rest() == [] and (tmp_path / "script").read_text() == "fourth")
    for _ in range(20):
        assert (watcher.rest(), threads()) == ([], 3)
    (tmp_path / "pipe").write_text("")
    assert watcher.change() == {"path": "fourth"}


def test_a_beacon_that_exits_is_started_again(watcher, start):
    start("exit second")
    assert "SystemExit" in watcher.await_notices("scripted/failed")[0]["reason"]
    assert watcher.change() == {"path": "second"}
