"""The shipped rules, beacons and playbooks, as a user who enforces them has them."""

import re
import shutil

from support.project import PROJECT
from support.site import write
from support.waiting import until


def enforce_shipped(site, *rule_files):
    """Copies the shipped content to the master, with these rule files enforced, or all if none is
    named."""
    for folder in ("playbooks", "states", "pillar"):
        shutil.copytree(PROJECT / folder, site.master.folder / folder, dirs_exist_ok=True)
    for path in (PROJECT / "reactor.d").iterdir():
        if path.name in rule_files or not rule_files:
            text = path.read_text().replace("mode: observe", "mode: enforce")
            write(site.master.folder / "reactor.d" / path.name, text)


def copy_beacons(minion):
    """The shipped beacons, which here report no spike: other tests use the same machine."""
    shutil.copytree(PROJECT / "beacons.d", minion.folder / "beacons.d")
    file = minion.folder / "beacons.d/resources.yaml"
    file.write_text(re.sub(r"(cpu|memory|disk): {}", r"\1: {threshold: 100}", file.read_text()))


def settle(site):
    """Waits until the reactor has judged the whole log, and each job that may run has ended."""

    def is_idle():
        before = len(site.events())
        status = site.ask("health")[0]
        is_busy = (
            status["reactor_lag"] or status["jobs"].get("queued") or status["jobs"].get("delivered")
        )
        return not is_busy and len(site.events()) == before

    until(is_idle)


def blocked(site):
    """Returns the minion and subject of each lease in force."""
    return sorted((each["minion"], each["subject"]) for each in site.ask("lease.list"))


def held(site):
    """Returns the rule and kind of each approval that is waiting."""
    return sorted((each["rule"], each["kind"]) for each in site.ask("approval.list"))
