"""What a database must offer the store. SQL is written once, with `?` for parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from sentinel.model.errors import Halt, Transient

Row = tuple[Any, ...]
#: By topic, the keys that changed; None if any may have.
Notices = Mapping[str, set[str] | None]


class StoreError(Transient):
    pass


class StoreUnavailable(StoreError):
    """If this ends a commit, that commit may still have taken effect."""


class StoreMisconfigured(StoreError):
    """The settings for it are wrong."""

    status = 2


class StoreRewound(StoreError, Halt):
    restart = True


class Expelled(StoreError, Halt):
    """The other masters have given this one up for dead."""

    restart = True


class StoreFull(StoreError):
    pass


class UpgradeCopyFailed(StoreError):
    """So it is not migrated either."""


class StoreDamaged(StoreError):
    pass


class Reader(Protocol):
    def query(self, sql: str, *params: object) -> list[Row]: ...


class Connection(Reader, Protocol):
    def execute(self, sql: str, *params: object) -> int:
        """Returns the number of rows changed."""

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None: ...

    def insert_many(
        self, table: str, columns: str, rows: Sequence[Sequence[object]], conflict: str = ""
    ) -> None:
        """Far cheaper than `execute_many`. It takes no bytes, and `conflict` no row twice."""

    def define(self, sql: str) -> None:
        """Run a statement of the schema, written with SQLite's types."""

    def begin(self) -> None:
        """Start a transaction that excludes every other writer, so positions follow commits."""

    def commit(self, notices: Notices) -> None: ...

    def rollback(self) -> None:
        """Never fails."""

    def close(self) -> None: ...


def scalar(db: Reader, sql: str, *params: object, default: Any = None) -> Any:
    rows = db.query(sql, *params)
    return default if not rows or rows[0][0] is None else rows[0][0]


def query_among(db: Reader, sql: str, values: Sequence[object], *params: object) -> list[Row]:
    """Run a query that ends in `IN`, for any number of values."""
    rows: list[Row] = []
    for start in range(0, len(values), 500):
        chunk = values[start : start + 500]
        rows += db.query(f"{sql} ({','.join('?' * len(chunk))})", *params, *chunk)
    return rows
