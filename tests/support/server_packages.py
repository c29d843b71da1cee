"""Debian's web, mail and other servers, installed on a throwaway machine and never on this one."""

import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from sentinel.core.files import locked

from support.machine import Machine

#: scripts/setup.sh downloads each group of packages into a folder here.
_DOWNLOADS = Path(sys.prefix, "servers")
_INSTALL = """
printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
echo 'postfix postfix/mailname string mail.example.org' | debconf-set-selections
rm -f /var/lib/man-db/auto-update
export DEBIAN_FRONTEND=noninteractive
apt-get install -y -qq --no-download --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \\
    -o Dir::Cache::archives={archives} {packages}
"""


def _downloaded(group):
    if not (_DOWNLOADS / group / "packages").exists():
        pytest.skip(f"the {group} servers have not been downloaded; scripts/test does that")
    return _DOWNLOADS / group


def unpack_servers(group, root):
    """Extracts a group of packages into a folder, for a server that needs no installation."""
    for package in _downloaded(group).glob("archives/*.deb"):
        subprocess.run(("dpkg-deb", "--extract", package, root), check=True)
    return root


def install_servers(machine, group):
    """Gives a new machine a throwaway root, with a group of packages as Debian sets them up."""
    with locked(folder := _downloaded(group)):
        if not (folder / "root").exists():
            _install_once(folder)
    return machine.throwaway_root(folder / "root")


def _install_once(folder):
    shutil.rmtree(unfinished := folder / "unfinished", ignore_errors=True)
    packages = (folder / "packages").read_text()
    script = _INSTALL.format(archives=folder / "archives", packages=packages)
    with closing(Machine()) as machine:
        machine.throwaway_root().run("unshare", "--pid", "--fork", "sh", "-ec", script, timeout=220)
        machine.save_root(unfinished)
    unfinished.rename(folder / "root")


def conda_program(package, name):
    """Returns the path of a program that scripts/setup.sh has installed from conda-forge."""
    if not (path := Path(sys.prefix, package, "bin", name)).exists():
        pytest.skip(f"{name} is not installed; scripts/test does that")
    return path
