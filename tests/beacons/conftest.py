import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support.watcher import Watcher


@pytest.fixture
def tmp_path():
    """A folder that every user may read. Beacons quote no file from a private folder, such as
    pytest's own."""
    with tempfile.TemporaryDirectory(prefix="sentinel-test-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def cleanup(tmp_path):
    """Closed before `tmp_path` is removed, so that no daemon still writes there."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def watcher(tmp_path, cleanup):
    """A minion's beacons, run in the test's own process."""
    return cleanup.enter_context(closing(Watcher(tmp_path)))
