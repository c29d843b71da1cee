"""A file that exists only while there is no lease, so that the reap timer need not start Python.

It is removed after any change to a lease, before that lease is enforced.
"""

import contextlib
from collections.abc import Callable, Sized

from sentinel.core.config.settings import Paths
from sentinel.core.files import private_dir
from sentinel.model.errors import SentinelError

_NAME = "no-leases"


def remove(paths: Paths) -> None:
    with contextlib.suppress(OSError):
        (paths.run / _NAME).unlink()


def update(paths: Paths, open_kinds: Callable[[], Sized]) -> None:
    if not open_kinds():
        with contextlib.suppress(OSError, SentinelError):
            (private_dir(paths.run) / _NAME).touch()
    # Checked again, since a lease may have started between the first check and the file.
    if open_kinds():
        remove(paths)
