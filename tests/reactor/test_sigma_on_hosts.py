"""Sigma rules against real processes, files and a real sshd."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from sentinel.core.config.loader import load_master
from sentinel.reactor.loader import RuleLoader

from support.process_events import AS_NOBODY, with_kernel_events
from support.project import OUTSIDE_DATA
from support.site import append, failed_login
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

RULES = """
title: A nap in a shell
logsource: {product: linux, category: process_creation}
detection:
  it:
    Image|endswith: /sleep
    CommandLine: SLEEP 601
    ParentCommandLine|contains: -c sleep 601; exit
    CurrentDirectory: /usr
    User: nobody
  condition: it
---
title: A dropped script
logsource: {product: linux, category: file_event}
detection: {it: {TargetFilename|endswith: .sh}, condition: it}
---
title: Bad MAC
logsource: {product: linux, service: sshd}
detection: {it: [corrupted mac], condition: it}
---
title: Failed
logsource: {product: linux, service: sshd}
detection: {it: [failed password], condition: it}
---
title: Spraying
correlation:
  type: value_count
  rules: [failed]
  group-by: [SourceIp]
  timespan: 1m
  condition: {gte: 2, field: User}
"""
RESPONSE = """
response_for: a-nap-in-a-shell
do:
  freeze:
    local.contain.suspend_process:
      - tgt: "{{ origin }}"
      - args: {pid: "{{ data.pid }}", duration: 1m}
"""


@pytest.fixture
def sigmahq():
    folder = Path(os.environ.get("SIGMA", OUTSIDE_DATA / "sigma"))
    if not (folder / "rules/linux").is_dir():
        pytest.skip(
            f"outside test data is not in {folder}; docs/detect/sigma-rules.md says how to get it"
        )
    return folder


def start(site, **beacons):
    site.new_minion("web1", beacons={"process": {}, **beacons}).start(prefix=with_kernel_events())
    site.start_master().accept("web1")


def observed(site):
    return {event["data"]["rule"] for event in site.events("sentinel/rule/*/observed")}


def test_rules_fire_on_a_process_a_file_and_a_log(site, machine, tmp_path):
    (watched := tmp_path / "watched").mkdir()
    (log := tmp_path / "auth.log").touch()
    site.rule(RESPONSE)
    site.rule(RULES, "sigma/linux/mine.yml")
    start(site, integrity={"paths": [str(watched)]}, sshd_log={"file": str(log)})
    machine.start(*AS_NOBODY, "env", "--chdir=/usr", "sh", "-c", "sleep 601; exit")
    (watched / "dropped.sh").write_text("true\n")
    lines = [f"web1 sshd[7]: {failed_login('203.0.113.9', user=user)}" for user in ("ann", "bob")]
    append(log, "web1 cron[6]: Corrupted MAC", "web1 sshd[7]: Corrupted MAC on input.", *lines)
    until(lambda: observed(site) == {"a-dropped-script", "bad-mac", "spraying"})
    assert len(site.events("sentinel/rule/bad-mac/observed")) == 1
    (frozen,) = site.await_returns("contain.suspend_process")
    assert frozen["retcode"] == 0, frozen

    site.rule(RULES.split("---")[1].replace("dropped", "later"), "sigma/new/later.yml")
    until(lambda: "5 rule(s) loaded" in site.master.log())


@pytest.mark.external
def test_nearly_all_of_sigmahq_loads(sigmahq, tmp_path):
    wanted = {}
    for path in sigmahq.glob("rules*/**/*.yml"):
        if "product: linux" in (text := path.read_text()):
            category = yaml.load(text, yaml.CSafeLoader)["logsource"].get("category")
            if category in ("process_creation", "file_event"):
                wanted[path.stem] = path
    (tmp_path / "reactor.d").mkdir()
    for path in wanted.values():
        shutil.copy(path, tmp_path / "reactor.d")
    rules, errors = RuleLoader(load_master(tmp_path)).load()
    print(f"{len(rules.rules)} of {len(wanted)} load", *errors, sep="\n")
    assert {Path(error.at.file).stem for error in errors} == wanted.keys() - rules.by_name.keys()
    assert len(rules.rules) >= 0.95 * len(wanted) > 100


def test_a_sample_of_sigmahq_fires(sigmahq, site, machine):
    for kind in ("process_creation", "file_event"):
        shutil.copytree(sigmahq / "rules/linux" / kind, site.master.folder / "reactor.d" / kind)
    folders = ["/etc/cron.d", "/etc/profile.d", "/etc/sudoers.d"]
    for folder in folders:
        machine.run("mount", "-t", "tmpfs", "none", folder)
    start(site, integrity={"paths": folders})
    # Those that are known by their command line wait on standard input, so that it can be read.
    commands = {
        "base64_decode": ["base64", "-d"],
        "base64_execution": ["sh", "-c", "base64 -d | sh"],
        "grep_os_arch_discovery": ["grep", "x86_64"],
        "local_account": ["cat", "/etc/passwd", "-"],
        "local_groups": ["cat", "/etc/group", "-"],
        "security_software_discovery": ["grep", "osqueryd"],
        "system_info_discovery": ["uname"],
    }
    for command in commands.values():
        machine.start(*command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    files = {
        "susp_cron_file_created": "/etc/cron.d/job",
        "susp_shell_script_under_profile_directory": "/etc/profile.d/hello.sh",
        "persistence_sudoers_files": "/etc/sudoers.d/extra",
    }
    for path in files.values():
        machine.sh(f"echo '# nothing' > {path}")
    expected = {f"proc_creation_lnx_{name}" for name in commands}
    expected |= {f"file_event_lnx_{name}" for name in files}
    until(lambda: expected <= observed(site), step=0.2)
