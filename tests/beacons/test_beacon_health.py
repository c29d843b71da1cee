"""A beacon that is broken or dead says so, and its neighbours go on."""

import pytest

from sentinel.beacons import health
from sentinel.beacons.runner import BeaconRunner
from sentinel.core import problems

from support.site import append, write
from support.waiting import until


@pytest.fixture
def watcher(watcher):
    append(watcher.files / "a.log", "old")
    return watcher


def log_beacon(watcher, name, file="a.log", more=""):
    options = f"file: '{watcher.files / file}', tags: {{line: {{regex: .*}}}}{more}"
    return f"  {name}: {{beacon_module: log, {options}}}\n"


def beacons_file(watcher, *beacons, name="it.yaml"):
    return write(watcher.folder / "beacons.d" / name, "beacons:\n" + "".join(beacons))


def senders(watcher, count, line="new"):
    append(watcher.files / "a.log", line)
    events = watcher.take(count)
    assert {event.data["raw"] for event in events} == {line}
    return {event.tag.split("/")[3] for event in events}


def healthy(watcher):
    return {name: state["healthy"] for name, state in health.report(watcher.services.store).items()}


def problem_files(watcher):
    return [each.problem.file for each in problems.open_problems(watcher.services.store)]


@pytest.mark.parametrize(
    "broken", ["beacons: [oops", "", "beacon: {}", "beacons:\n  one: {beacon_module: lgo}\n"]
)
def test_the_last_good_settings_outlast_restarts_and_are_shown_as_unhealthy(watcher, broken):
    path = beacons_file(watcher, log_beacon(watcher, "one"))
    beacons_file(watcher, log_beacon(watcher, "two"), name="web/other.yaml")
    watcher.start()
    path.write_text(broken)
    for line in ("first", "second"):
        watcher.start()
        assert senders(watcher, 2, line) == {"one", "two"}
        assert healthy(watcher) == {"one": False, "two": True}
        assert problem_files(watcher) == [str(path)]
    path.unlink()
    watcher.start()
    assert (healthy(watcher), problem_files(watcher)) == ({"two": True}, [])


@pytest.mark.parametrize(
    "bad",
    [
        "  bad: {file: [}\n",
        "  bad:\n\tfile: /x\n",
        "bad: {}\n",
        "  bad: {beacon_module: jail, logpath: /x, failregex: '<HOST>(?P<1>)'}\n",
    ],
)
def test_a_bad_beacon_stops_no_neighbour_in_a_new_file(watcher, bad):
    path = beacons_file(watcher, log_beacon(watcher, "one"), log_beacon(watcher, "two"), bad)
    watcher.start()
    assert senders(watcher, 2) == {"one", "two"}
    assert problem_files(watcher) == [str(path)]


def test_a_beacon_whose_thread_ends_is_reported_and_started_again(watcher, monkeypatch):
    beacons_file(watcher, log_beacon(watcher, "one"))
    run, lives = BeaconRunner._run, iter([False])
    monkeypatch.setattr(BeaconRunner, "_run", lambda self: next(lives, True) and run(self))
    watcher.start()
    assert "its thread has ended" in watcher.await_notices("one/failed")[0]["reason"]
    watcher.await_notices("one/recovered")
    assert senders(watcher, 1) == {"one"}


def test_no_beacon_is_healthy_while_the_minion_is_stopped(watcher):
    beacons_file(watcher, log_beacon(watcher, "one"))
    watcher.start().stop()
    assert watcher.call("beacons.status")["one"]["problem"] == "the minion is not running"


def test_a_misnamed_file_is_reported(watcher):
    path = beacons_file(watcher, log_beacon(watcher, "one"), name="it.yam")
    assert problem_files(watcher.start()) == [str(path)]


def test_a_glob_follows_each_log_and_those_that_appear(watcher):
    beacons_file(watcher, log_beacon(watcher, "one", "*.log"))
    watcher.start()
    append(watcher.files / "b.log", "in a new log")
    assert watcher.change()["raw"] == "in a new log"
    watcher.stop()
    (watcher.files / "a.log").rename(watcher.files / "a.log.1")
    append(watcher.files / "a.log.1", "before the rotation")
    append(watcher.files / "a.log", "after it")
    watcher.start()
    assert [event.data["raw"] for event in watcher.take(2)] == ["before the rotation", "after it"]


def test_a_jails_captures_are_fields(watcher):
    failregex = r"^<HOST> GET <F-URI>\S+</F-URI> <F-ID>\S+</F-ID> (?P<drill>\w+)"
    watcher.start(jail={"logpath": str(watcher.files / "a.log"), "failregex": failregex})
    append(watcher.files / "a.log", line := "203.0.113.9 GET /wp-login.php db1 yes")
    assert watcher.change() == {
        **dict.fromkeys(("address", "source"), "203.0.113.9"),
        "user": None,
        "line": line,
        "uri": "/wp-login.php",
        "f_id": "db1",
        "f_drill": "yes",
    }


def test_beacons_in_pillar(watcher):
    write(watcher.folder / "pillar/top.sls", "base: {'*': [logs]}")
    sls = write(watcher.folder / "pillar/logs.sls", "beacons:\n" + log_beacon(watcher, "one"))

    def refresh():
        watcher.call("saltutil.refresh_pillar")
        return healthy(watcher.start())

    assert refresh() == {"one": True}
    assert senders(watcher, 1) == {"one"}
    assert list(watcher.call("beacons.list", return_yaml=False)) == ["one"]

    sls.write_text("beacons:\n" + log_beacon(watcher, "one", more=", fiel: /x"))
    assert (refresh(), problem_files(watcher)) == ({"one": False}, ["pillar"])
    assert senders(watcher, 1, "with the last good version") == {"one"}

    policy = write(watcher.folder / "policy", "profile: respond-only")
    until(lambda: watcher.await_notices("/problems") and not healthy(watcher))
    until(lambda: watcher.await_notices("/problems") and problem_files(watcher) == [str(policy)])


def test_a_missing_log_is_a_problem_and_a_rotation_is_none(watcher):
    path = beacons_file(watcher, log_beacon(watcher, "one"), log_beacon(watcher, "two", "b.log"))
    watcher.start()
    (watcher.files / "a.log").rename(watcher.files / "a.log.1")
    append(watcher.files / "a.log.1", "late")
    assert watcher.change()["raw"] == "late"
    (found,) = (each.problem for each in problems.open_problems(watcher.services.store))
    assert (found.key, found.file, found.line, found.grace) == ("two", str(path), 3, 20)
    assert str(watcher.files / "b.log") in found.reason
    append(watcher.files / "b.log", "first")
    until(lambda: problem_files(watcher) == [])
