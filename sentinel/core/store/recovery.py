"""Rebuilds a minion's store if it is damaged, keeping every row that can still be read."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from sentinel.core.atomic_write import move_into_place
from sentinel.core.store.connection import Row, StoreDamaged, scalar
from sentinel.core.store.database import Transaction
from sentinel.core.store.schema import migrate, migrations_of, open_unmigrated, up_to

#: Rows are tried one by one this far past a bad page, and then in growing strides.
_ONE_BY_ONE_ROWS = 5000


def salvage(path: Path) -> Path | None:
    """Rebuild the store if it is damaged, and return where the damaged file was put."""
    with contextlib.suppress(StoreDamaged), contextlib.closing(open_unmigrated(path)) as store:
        if scalar(store, "PRAGMA quick_check(1)") == "ok":
            return None
    rebuilt = path.with_name(f"{path.name}.rebuilt")
    damaged_copy = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    for leftover in path.parent.glob(f"{rebuilt.name}*"):
        leftover.unlink()
    _copy_readable(path, rebuilt)
    damaged_copy.hardlink_to(path)
    for suffix in ("-wal", "-shm"):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{damaged_copy}{suffix}")
    move_into_place(rebuilt, path)
    return damaged_copy


def _copy_readable(damaged: Path, fresh: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(damaged)) as source,
        contextlib.closing(open_unmigrated(fresh)) as store,
    ):
        # This lets SQLite read a file that is shorter than its header says.
        source.execute("PRAGMA writable_schema=ON")
        counters = {row[0]: row[-1] for row in _readable_rows(source, "counters")}
        migrations = migrations_of("minion")
        if isinstance(format := counters.get("format"), int) and format >= min(migrations):
            migrations = up_to(migrations, format, str(damaged))
        migrate(store, migrations)
        with store.transaction() as tx:
            _copy_rows(source, tx)


def _copy_rows(source: sqlite3.Connection, tx: Transaction) -> None:
    tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    for (table,) in tx.query(tables):
        width = len(tx.query(f"PRAGMA table_info({table})"))
        insert = f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * width)})"
        for row in _readable_rows(source, table):
            if len(row) == width:
                tx.execute(insert, *row)


def _readable_rows(source: sqlite3.Connection, table: str) -> Iterator[Row]:
    last, skip = 0, 0
    while skip < 1 << 40:
        try:
            # One row a query: a cursor reads ahead, and would lose the last row before a fault.
            sql = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
            row = source.execute(sql, (last + skip,)).fetchone()
        except sqlite3.DatabaseError:
            skip = skip + 1 if skip < _ONE_BY_ONE_ROWS else int(skip * 1.01)
            continue
        if row is None or row[0] <= last:
            return
        last, skip = row[0], 0
        yield row[1:]
