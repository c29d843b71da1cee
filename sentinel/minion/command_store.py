"""Opens a minion's store for a command, which may be the first of a new release to run."""

from pathlib import Path

from sentinel.core.config.settings import Paths
from sentinel.core.files import Locked, locked
from sentinel.core.spool import release_reserve
from sentinel.core.store.database import Store
from sentinel.core.store.schema import Outdated, open_sqlite, open_unmigrated, store_file


def reserve_file(paths: Paths) -> Path:
    return paths.state / "reserve"


def open_for_command(paths: Paths, *, only_leases: bool) -> Store:
    """With `only_leases` an old store is not migrated, so leases end even if that fails."""
    file = store_file(paths)
    try:
        if only_leases:
            # Even opening it takes a little room.
            release_reserve(reserve_file(paths))
        return open_sqlite(file, "minion")
    except Outdated as outdated:
        if only_leases:
            return open_unmigrated(file)
        from sentinel.core.store.upgrade import open_upgraded

        try:
            with locked(paths.state, timeout=0):
                return open_upgraded(file, "minion")
        except Locked:
            raise outdated from None
