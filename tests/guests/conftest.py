import sys

import pytest

from guests.builds import build_deb
from guests.guest import Network
from support.programs import require
from support.project import PROJECT


@pytest.fixture(scope="session")
def dist(build_once):
    """The folder that today's build writes."""
    return build_once("dist", lambda folder: build_deb(sys.executable, PROJECT, folder))


@pytest.fixture
def network(cleanup, tmp_path):
    require("qemu-system-x86_64", "qemu-img", "mmdebstrap", "ssh")
    return Network(cleanup, tmp_path)
