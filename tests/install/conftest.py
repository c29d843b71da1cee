import os
import subprocess
import sys
from pathlib import Path

import pytest

from sentinel.core.files import locked

from support.debootstrap import cached_root
from support.programs import require
from support.project import PROJECT


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """The .deb and the .rpm, built once however many workers there are."""
    require("dpkg-deb", "rpmbuild", "systemd-analyze")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "packages"
    builder = PROJECT / "packaging/build.py"
    argv = [sys.executable, builder, "--level=1", "--out", folder]
    # The tests' own setting would keep pip from a proxy that the machine needs.
    env = {name: value for name, value in os.environ.items() if name != "NO_PROXY"}
    with locked(folder):
        if not (listing := folder / "built").exists():
            with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=env) as build:
                cached_root()  # Meanwhile, since both wait for downloads.
                built = build.communicate()[0]
            assert build.returncode == 0
            listing.write_text(built)
    return [Path(line) for line in listing.read_text().splitlines()]
