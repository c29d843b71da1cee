"""SQLite, set up so that a commit survives a power cut."""

import contextlib
import os
import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

from sentinel.core.files import private_dir
from sentinel.core.store.connection import Notices, Row, StoreDamaged, StoreError, StoreFull

_SET_UP = (
    "PRAGMA journal_mode=WAL",
    "PRAGMA synchronous=FULL",
    "PRAGMA temp_store=MEMORY",
    f"PRAGMA journal_size_limit={16 << 20}",
)
#: Rows are inserted in groups of these few sizes, so that the statements stay in the cache.
_ROWS_AT_ONCE = (256, 64, 16, 4, 1)


@lru_cache(maxsize=128)
def _insert_sql(table: str, columns: str, rows: int, conflict: str) -> str:
    row = f"({','.join('?' * len(columns.split(',')))})"
    # An error ends the whole transaction anyway, so the statement needs no journal of its own.
    return f"INSERT OR FAIL INTO {table} ({columns}) VALUES {','.join([row] * rows)} {conflict}"


class SqliteConnection:
    """A `Connection` to an SQLite file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            private_dir(path.parent)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        try:
            self._db = sqlite3.connect(
                path, timeout=10, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._translate(error) from None
        try:
            for statement in _SET_UP:
                self.query(statement)
        except StoreError:
            self.close()
            raise

    def _translate(self, error: sqlite3.Error) -> StoreError:
        name = getattr(error, "sqlite_errorname", "")
        message = f"{self._path}: {error}"
        if name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
            return StoreFull(message, hint="free some space on that disk")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return StoreDamaged(message, hint="restore it from a backup")
        return StoreError(message)

    def query(self, sql: str, *params: object) -> list[Row]:
        try:
            return self._db.execute(sql, params).fetchall()
        except sqlite3.Error as error:
            raise self._translate(error) from None

    def execute(self, sql: str, *params: object) -> int:
        try:
            return self._db.execute(sql, params).rowcount
        except sqlite3.Error as error:
            raise self._translate(error) from None

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        try:
            self._db.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._translate(error) from None

    def insert_many(
        self, table: str, columns: str, rows: Sequence[Sequence[object]], conflict: str = ""
    ) -> None:
        """Use few statements, since each releases the GIL and then waits to get it back."""
        start = 0
        for size in _ROWS_AT_ONCE:
            while len(rows) - start >= size:
                values = chain.from_iterable(rows[start : start + size])
                self.execute(_insert_sql(table, columns, size, conflict), *values)
                start += size

    def define(self, sql: str) -> None:
        self.execute(sql)

    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE")

    def commit(self, notices: Notices) -> None:
        self.execute("COMMIT")

    def rollback(self) -> None:
        with contextlib.suppress(StoreError):
            self.execute("ROLLBACK")

    def close(self) -> None:
        self._db.close()
