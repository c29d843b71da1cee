"""A folder of rules or beacons that goes missing, and a log daemon that stops, are problems."""

import pytest

from sentinel.beacons import definitions, log_writers
from sentinel.beacons.supervisor import with_fallbacks
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import load_master
from sentinel.core.store.last_good import LastGood
from sentinel.reactor.loader import RuleLoader
from sentinel.reactor.tags import is_sent, nearest_sent

from support.health import await_problem, problems
from support.services import JOURNALD, start_journald, start_rsyslog
from support.site import write
from support.waiting import until

RULE = "name: {}\nmatch: app/x\ndo: {{a: {{runner.ticket.open: [args: {{title: x}}]}}}}\n"


def rules_after_a_start(folder):
    rules, errors = RuleLoader(load_master(folder), last_good="keep").load()
    return sorted(rule.name for rule in rules.rules), [error.at.file for error in errors]


def test_rules_outlast_their_folder_and_the_target_of_a_link(tmp_path):
    write(tmp_path / "master", f"root_dir: {tmp_path}")
    for name in ("reactor.d/a", "reactor.d/team/b", "mounted/c"):
        write(tmp_path / f"{name}.yaml", RULE.format(name[-1]))
    folder, link = tmp_path / "reactor.d", tmp_path / "reactor.d/link"
    link.symlink_to(tmp_path / "mounted")
    assert rules_after_a_start(tmp_path) == (["a", "b", "c"], [])

    folder.rename(tmp_path / "aside")
    for _ in range(2):
        assert rules_after_a_start(tmp_path) == (["a", "b", "c"], [str(folder)])
    (tmp_path / "aside").rename(folder)
    (tmp_path / "mounted").rename(tmp_path / "unmounted")
    assert rules_after_a_start(tmp_path) == (["a", "b", "c"], [str(link)])

    link.unlink()
    (folder / "team").rename(tmp_path / "team")
    assert rules_after_a_start(tmp_path) == (["a"], [])


def test_beacons_outlast_their_folder(tmp_path):
    def after_a_start():
        found = definitions.load(tmp_path, ChangeDetector())
        usable = with_fallbacks(found, LastGood(tmp_path / "last-good"))
        return sorted(usable.definitions), [error.at.file for error in usable.errors]

    folder = tmp_path / "beacons.d"
    for name in ("cpu", "memory"):
        write(folder / f"{name}.yaml", f"beacons: {{{name}: {{}}}}")
    assert after_a_start() == (["cpu", "memory"], [])
    folder.rename(tmp_path / "aside")
    assert after_a_start() == (["cpu", "memory"], [str(folder)])
    folder.mkdir()
    assert after_a_start() == ([], [])


def test_a_mistyped_first_word_of_a_beacon_tag_is_reported():
    for word in ("sentinal", "Sentinel", "/sentinel"):
        assert not is_sent(f"{word}/beacon/*/log/x")
        assert nearest_sent(f"{word}/beacon/*/log/x") == "sentinel/beacon/*/log/x"
    assert all(is_sent(f"{word}/beacon/*/log/x") for word in ("salt", "s*", "*", "shop"))


def test_a_syslog_daemon_that_stops_is_a_problem(machine, monkeypatch):
    monkeypatch.setattr(log_writers, "_RESCAN_SECONDS", 0)
    # The daemon's own root shows it the log under the same name.
    monkeypatch.setattr("os.path.realpath", lambda path: "/var/log/auth.log")
    log, daemons = str(machine.path("/var/log/auth.log")), log_writers.SyslogDaemons(None)
    rsyslog = start_rsyslog(machine)
    assert daemons.problem(log, has_grown=False) is None
    rsyslog.kill()
    rsyslog.wait()
    assert daemons.problem(log, has_grown=False) == f"rsyslogd, which writes {log}, is not running"
    # Another program has taken its place.
    assert daemons.problem(log, has_grown=True) is None
    assert daemons.problem(log, has_grown=False) is None


@pytest.mark.backend("sqlite")
def test_a_journald_that_stops_is_a_problem(site, machine):
    journald = start_journald(machine)
    site.start_master().minion(beacons={"ssh_auth": {}})
    machine.run("logger", "-t", "sshd", "Server listening")
    journald.terminate()
    journald.wait()
    await_problem(site, "systemd-journald is not running")
    machine.start(JOURNALD)
    until(lambda: machine.run("logger", "-t", "sshd", "again", check=False) and not problems(site))


@pytest.mark.backend("sqlite")
def test_a_rule_that_any_of_several_beacons_would_serve_is_one_problem(site):
    either = "[sentinel/beacon/*/cpu/spike, sentinel/beacon/*/disk/spike]"
    write(site.master.folder / "reactor.d/a.yaml", RULE.format("a").replace("app/x", either))
    site.start_master().minion(beacons={"heartbeat": {}})
    found = await_problem(site, "runs the cpu or disk beacon: a")
    assert problems(site) == [found]
