"""The quick start's commands, as they stand on the page."""

import re
import subprocess

from support.project import PROJECT
from support.waiting import until

PAGE = PROJECT / "docs/start/quickstart.md"
ADDRESS = "203.0.113.9"


def test_the_quick_start_does_what_it_says(machine, tmp_path):
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), flags=re.S | re.M)
    start, look, beacon, rule, observe, enforce, undo = blocks
    machine.throwaway_root().path("/var/log/auth.log").touch()
    shown = tmp_path / "terminal"
    with shown.open("wb") as terminal:
        up = start.splitlines()[-1].split()
        machine.start(*up, stdout=terminal, stderr=subprocess.STDOUT)
    until(lambda: "Ctrl-C" in shown.read_text())

    machine.sh(look)
    machine.sh(beacon)
    until(lambda: "shop" in machine.sh("sentinel status --out=json"))
    assert "ok     shop-guessing" in machine.sh(rule)
    until(lambda: "shop-guessing" in machine.sh("sentinel rule list"))
    denials, replay = observe.splitlines()
    machine.sh(denials)
    until(lambda: "would run local.firewall.block" in shown.read_text())
    assert ADDRESS in machine.sh(replay)
    assert ADDRESS not in machine.ruleset()

    switch, rules, denials, leases = enforce.splitlines()
    machine.sh(switch)
    until(lambda: re.search("shop-guessing.*enforce", machine.sh(rules)))
    machine.sh(denials)
    until(lambda: ADDRESS in machine.sh(leases))
    assert ADDRESS in machine.ruleset()
    machine.sh(undo)
    assert ADDRESS not in machine.ruleset()
