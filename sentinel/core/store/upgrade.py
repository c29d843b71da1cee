"""Migrates a store of an earlier release, once a copy of it is safe on the disk."""

import logging
import shutil
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from sentinel.core.atomic_write import move_into_place, sync
from sentinel.core.config.settings import Role
from sentinel.core.files import private_dir
from sentinel.core.store.connection import StoreError, StoreUnavailable, UpgradeCopyFailed
from sentinel.core.store.database import Store
from sentinel.core.store.schema import Outdated, format_of, open_sqlite, open_unmigrated
from sentinel.core.store.snapshot import Source, room_needed, snapshot
from sentinel.model.errors import explain

log = logging.getLogger(__name__)

#: A copy must not fill the disk: the migration needs room, and so does the end of a lease.
_HEADROOM_BYTES = 16 << 20


def copies_folder(file: Path) -> Path:
    return file.with_name("before-upgrade")


def open_upgraded(file: Path, role: Role) -> Store:
    """Open an SQLite store, and migrate it if needed. The caller must hold the daemon's lock."""
    try:
        return open_sqlite(file, role)
    except Outdated as outdated:
        return upgrade(file, outdated.format, file, partial(open_sqlite, file, role))


def upgrade(source: Source, format: int, file: Path, open_from: Callable[[int], Store]) -> Store:
    """Copy the store to a folder beside `file`, and then migrate it by calling `open_from(format)`.

    No writer waits for the copy, so other masters go on serving until the migration itself.
    """
    folder = private_dir(copies_folder(file))
    draft, copy = folder / "draft", folder / file.name
    try:
        _discard(draft)
        if _copy(source, draft) != format:
            return open_from(0)  # Another master was first, and has the copy.
        move_into_place(draft, copy)
        sync(folder.parent)
    except (UpgradeCopyFailed, StoreUnavailable):
        raise
    except (StoreError, OSError) as error:
        reason = error.message if isinstance(error, StoreError) else explain(error)
        raise UpgradeCopyFailed(
            f"the store is not migrated, since it could not be copied to {folder} first: {reason}",
            hint="fix that, or install the earlier release again; nothing was changed",
        ) from None
    finally:
        _discard(draft)
    store = open_from(format)
    # A command has no log, and shows only warnings.
    level = logging.INFO if log.hasHandlers() else logging.WARNING
    message = "%s is migrated from format %d; the copy from before is %s"
    log.log(level, message, store.name, format, copy)
    return store


def _copy(source: Source, draft: Path) -> int:
    if shutil.disk_usage(draft.parent).free < (needed := room_needed(source) + _HEADROOM_BYTES):
        raise UpgradeCopyFailed(
            f"the store is not migrated, since there is no room to copy it to {draft.parent} first",
            hint=f"have {(needed >> 20) + 1:,} MiB free on that disk, "
            "or install the earlier release again; nothing was changed",
        )
    draft.touch(0o600)
    snapshot(source, draft)
    with closing(open_unmigrated(draft)) as copied:
        return format_of(copied)


def _discard(draft: Path) -> None:
    for path in draft.parent.glob(f"{draft.name}*"):
        path.unlink()
