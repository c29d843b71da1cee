import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.debootstrap import cached_root
from support.packages import SIGNER, signing_key
from support.programs import require
from support.project import PROJECT


def build_packages(folder):
    argv = [sys.executable, PROJECT / "packaging/build.py", "--level=1", "--out", folder]
    argv += ["--sign", SIGNER]
    # The tests' own setting would keep pip from a proxy that the machine needs.
    env = {name: value for name, value in os.environ.items() if name != "NO_PROXY"}
    with (
        signing_key("rsa2048") as home,
        subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=env | home) as build,
    ):
        cached_root()  # Meanwhile, since both wait for downloads.
        (folder / "listing").write_text(build.communicate()[0])
    assert build.returncode == 0


@pytest.fixture(scope="session")
def packages(build_once):
    """The paths of the .deb and the .rpm."""
    require(
        "dpkg-deb",
        "rpmbuild",
        "systemd-analyze",
        "gpg",
        "rpmsign",
        "apt-ftparchive",
        "createrepo_c",
    )
    listing = build_once("packages", build_packages) / "listing"
    return [Path(line) for line in listing.read_text().splitlines()]
