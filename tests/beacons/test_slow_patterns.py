"""Lines that are written to make a beacon's pattern backtrack."""

import json

import pytest

from support.health import await_problem, problems
from support.site import append, sentinel, write
from support.waiting import until

SLASHES = f'203.0.113.5 "GET {"/" * 8000}" a.php" 200'
#: On `SLASHES`, `re` would take years.
PATHS = r'^<HOST> "GET [^"]*/[^"]*/[^"]*/[^"]*/[^"]*\.php" '
#: The look-ahead keeps it from RE2, and RE2 cannot rule `SLOW` out.
LOOKS_AHEAD = r"(?:a|aa|a{3})+(?=b)"
SLOW = f"203.0.113.5 {'a' * 200}!"


@pytest.mark.backend("sqlite")
def test_no_line_stops_a_minion_and_a_timeout_is_a_health_problem(site, tmp_path):
    log = write(tmp_path / "access.log", "")
    failregex = [PATHS, f"^<HOST> {LOOKS_AHEAD}"]
    jail = {"jail": {"logpath": str(log), "failregex": failregex}}
    write(tmp_path / "web1/beacons.d/jail.yaml", json.dumps({"beacons": jail}))
    site.start_master().minion("web1")

    append(log, *[SLASHES] * 20, '203.0.113.9 "GET /a/b/c/d.php" 404')
    (failed,) = site.await_events("sentinel/beacon/*/jail/failed")
    assert failed["data"]["address"] == "203.0.113.9"
    assert not problems(site)

    append(log, *[SLOW] * 200, "203.0.113.10 aaab")
    assert (
        site.await_events("sentinel/beacon/*/jail/failed", 2)[1]["data"]["address"]
        == "203.0.113.10"
    )
    assert LOOKS_AHEAD in await_problem(site, "ran out of time")["reason"]

    def lost():
        return sum(each["data"]["lines"] for each in site.events("*/web1/lost"))

    assert until(lambda: lost() >= 200 and lost()) == 200


def test_a_slow_tag_makes_the_log_beacon_unhealthy_and_hides_no_other_tag(watcher):
    log = write(watcher.files / "app.log", "")
    tags = {"slow": {"regex": rf"\S+ {LOOKS_AHEAD}"}, "any": {"regex": ".*!"}}
    watcher.start(log={"file": str(log), "tags": tags})
    append(log, SLOW)
    assert watcher.take()[0].tag.endswith("/log/any")
    assert "ran out of time" in watcher.await_notices("log/failed")[0]["reason"]


def test_a_path_on_which_an_exclusion_times_out_is_reported(watcher):
    exclude = [{f"/{LOOKS_AHEAD}": {"regex": True}}]
    watcher.start(inotify={"files": {str(watcher.files): {"mask": ["create"], "exclude": exclude}}})
    (watcher.files / "aab").touch()
    (path := watcher.files / ("a" * 200)).touch()
    assert watcher.change()["path"] == str(path)
    assert "ran out of time" in watcher.await_notices("inotify/failed")[0]["reason"]


def test_replay_fails_if_a_line_could_not_be_checked(tmp_path):
    log = write(tmp_path / "app.log", f"203.0.113.9 ab\n{SLOW}\n203.0.113.9 ab\n")
    jail = {"jail": {"logpath": str(log), "failregex": f"^<HOST> {LOOKS_AHEAD}"}}
    write(tmp_path / "beacons.d/jail.yaml", json.dumps({"beacons": jail}))
    done = sentinel("-c", tmp_path, "beacon", "replay", "jail", log, status=1)
    assert "3 lines read, 2 matched" in done.stderr
    assert "1 line(s) could not be checked; the first is line 2" in done.stderr
