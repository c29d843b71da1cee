"""Public formulas, each with its own pillar.example, through Salt and through Sentinel."""

import base64
import os
import shutil
from pathlib import Path

import pytest

from support.project import OUTSIDE_DATA
from support.salt_programs import salt_call
from support.site import write
from support.states import StateHost

FORMULAS = {
    "openssh": "openssh,openssh.config,openssh.client,openssh.banner,openssh.auth,openssh.moduli",
    "fail2ban": "fail2ban",
    "sysctl": "sysctl",
}
#: Kernel parameters are the machine's own, and packages and services are not what is compared.
SET_UP = r"""
    mkdir -p /run/sys/fs /run/sys/vm /run/sshd
    echo 1 | tee /run/sys/fs/file-max /run/sys/vm/swappiness
    cp -r /proc/sys/kernel /run/sys 2>/dev/null || true; mount --bind /run/sys /proc/sys
    mkdir -p /etc/fail2ban/action.d /etc/fail2ban/filter.d
    for name in fail2ban procps-ng; do
        printf 'Package: %s\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n\n' $name
    done >> /var/lib/dpkg/status
    for name in fail2ban ssh; do
        printf '%s\n' '#!/bin/sh' '### BEGIN INIT INFO' "# Provides: $name" \
            '# Default-Start: 2 3 4 5' '### END INIT INFO' > /etc/init.d/$name
        chmod +x /etc/init.d/$name
    done
    useradd -m joe
"""
WRITTEN = r"""
    cd /run/layers
    find etc/upper home/upper root/upper -mindepth 1 -type f \
        -printf '%m %u %g ' -exec sha1sum {} \;
    grep -r . /proc/sys/fs /proc/sys/vm
"""


@pytest.fixture(params=FORMULAS)
def formula(request):
    folder = Path(os.environ.get("FORMULAS", OUTSIDE_DATA / "formulas"))
    if not (folder / request.param).is_dir():
        pytest.skip(
            f"outside test data is not in {folder}; docs/develop/testing.md says how to get it"
        )
    return folder / request.param


def prepared(machine, folder, formula):
    host = StateHost(machine, folder)
    shutil.copytree(formula / formula.name, host.states / formula.name)
    write(host.pillar / "top.sls", "base: {'*': [example]}")
    shutil.copy(formula / "pillar.example", host.pillar / "example.sls")
    for name in ("desktop", "netbook", "no-valid"):
        blob = base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0 " + name.encode().ljust(32)).decode()
        write(host.states / f"ssh_keys/joe.{name}.pub", f"ssh-ed25519 {blob} {name}\n")
    machine.sh(SET_UP)
    return host


def test_a_formula_compiles_and_writes_as_in_salt(formula, new_machine, tmp_path):
    ours, theirs = (prepared(new_machine(), tmp_path / name, formula) for name in "ab")
    names, before = FORMULAS[formula.name], set(ours.machine.sh(WRITTEN).splitlines())
    assert ours.call("state.show_sls", names) == salt_call(theirs, "state.show_sls", names)

    reports = ours.call("state.apply", names, status=None), salt_call(theirs, "state.apply", names)
    results = [{key: each["result"] for key, each in report.items()} for report in reports]
    assert results[0] == results[1], [e["comment"] for e in reports[0].values() if not e["result"]]
    written = [set(host.machine.sh(WRITTEN).splitlines()) - before for host in (ours, theirs)]
    assert written[0] == written[1]
    assert len(written[0]) >= 2
