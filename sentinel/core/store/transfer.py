"""Copies every row of a master's store into another, whole or not at all."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from sentinel.core.store.connection import Reader, Row
from sentinel.core.store.database import Store
from sentinel.model.errors import Invalid, SentinelError

_PAGE_ROWS = 200


class Table(NamedTuple):
    """A table's columns and primary key, by which it is read a page at a time."""

    name: str
    columns: list[str]
    key: list[str]

    def pages(self, db: Reader) -> Iterator[list[Row]]:
        key, after = ", ".join(self.key), list[object]()
        # Each database counts its own commits.
        where = "name != 'commits'" if self.name == "counters" else "1 = 1"
        while True:
            next_page = f"AND ({key}) > ({', '.join('?' * len(after))})" if after else ""
            select = f"SELECT {', '.join(self.columns)} FROM {self.name} WHERE {where} {next_page}"
            if not (page := db.query(f"{select} ORDER BY {key} LIMIT {_PAGE_ROWS}", *after)):
                return
            yield page
            after = [page[-1][self.columns.index(column)] for column in self.key]


def is_used(db: Reader) -> bool:
    return any(db.query(f"SELECT 1 FROM {table} LIMIT 1") for table in ("keys", "events", "jobs"))


def tables_of(sqlite: Reader) -> list[Table]:
    """Read the tables from the schema, so that none can be forgotten."""
    tables = []
    for (name,) in sqlite.query(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    ):
        columns = sqlite.query("SELECT name, pk FROM pragma_table_info(?)", name)
        key = [column for column, place in sorted(columns, key=lambda row: row[1]) if place]
        tables.append(Table(name, [column for column, _ in columns], key))
    return tables


def _first_differing_table(tables: list[Table], one: Reader, other: Reader) -> str | None:
    for table in tables:
        if any(a != b for a, b in zip_longest(table.pages(one), table.pages(other))):
            return table.name
    return None


def transfer(tables: list[Table], source: Reader, destination: Store) -> dict[str, int]:
    """Copy the tables, and return their row counts. An identical destination is left as it is."""
    with destination.transaction() as tx:
        if not is_used(tx):
            for table in tables:
                insert = (
                    f"INSERT INTO {table.name} ({', '.join(table.columns)}) "
                    f"VALUES ({', '.join('?' * len(table.columns))})"
                )
                tx.execute(f"DELETE FROM {table.name}")
                for page in table.pages(source):
                    tx.execute_many(insert, page)
            destination.reset_sequences(tx)
            if differing := _first_differing_table(tables, source, tx):
                raise SentinelError(f"the copy of {differing} differs; nothing was changed")
        elif _first_differing_table(tables, source, tx):
            raise Invalid(
                f"{destination.name} already holds other data; nothing was changed",
                hint="migrate to an empty database",
            )
    return {t.name: source.query(f"SELECT COUNT(*) FROM {t.name}")[0][0] for t in tables}
