"""sudo-rs logs no refusal. The lines are from its version 0.2.5; tests/guests runs the program."""

import pytest

from sentinel.beacons.library.sudo import SudoParser
from sentinel.plugin.beacons import Line

from support.site import write
from support.waiting import until

WRONG = (
    "pam_unix(sudo:auth): authentication failure; logname=root uid=1000 euid=0 tty= ruser=ann "
    "rhost=  user=ann"
)


@pytest.mark.parametrize(
    ("program", "is_sudo_rs", "tags"),
    [("sudo-rs", False, ["refused"]), ("sudo", True, ["refused"]), ("sudo", False, [])],
)
def test_a_wrong_password_is_a_refusal_only_where_no_verdict_follows(program, is_sudo_rs, tags):
    findings = SudoParser(None, lambda: is_sudo_rs).parse(Line(f"{program}[7]: {WRONG}", ""), 0)
    assert [(each.tag, each.data["user"]) for each in findings] == [(tag, "ann") for tag in tags]


@pytest.mark.backend("sqlite")
def test_the_beacon_says_what_it_cannot_see_until_that_is_accepted(site, machine, tmp_path):
    write(machine.throwaway_root().path("/usr/local/bin/sudo"), "This is sudo-rs.")
    log = str(write(tmp_path / "auth.log", "start\n"))
    beacons = {"sudo": {"file": log}}
    beacons["accepted"] = {"beacon_module": "sudo", "file": log, "accept_sudo_rs": True}
    site.start_master().minion(beacons=beacons)
    (failure,) = site.await_events("sentinel/minion/web1/beacon/sudo/failed")
    assert "does not log the commands that it forbids" in failure["data"]["reason"]
    until(lambda: site.run("web1", "beacons.status")["web1"]["return"]["accepted"]["healthy"])
