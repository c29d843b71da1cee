"""Creates a system account, so that this host's integrity beacon knows it as Sentinel's work."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sentinel.core.config.loader import SYSTEM_DIR, load_minion
from sentinel.host.write_observer import WriteObserver
from sentinel.minion.context import open_write_observer
from sentinel.minion.services import MinionServices
from sentinel.model.errors import SentinelError
from sentinel.plugin.context import JobInfo

_FILES = ("/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow")


def create_account(sysusers: Callable[..., object]) -> None:
    """A trial run on copies says what to expect. The beacon still reports any other change."""
    with tempfile.TemporaryDirectory() as root:
        Path(root, "etc").mkdir()
        copies = {name: shutil.copy(name, root + name) for name in _FILES if Path(name).exists()}
        sysusers(f"--root={root}")
        expected = {name: Path(copy).read_bytes() for name, copy in copies.items()}
    observer = WriteObserver()
    # The master's host need not have a minion.
    with suppress(SentinelError):
        observer = open_write_observer(MinionServices(load_minion(SYSTEM_DIR)), JobInfo())
    with observer.editing(expected):
        sysusers()
