"""Deletes or updates any number of rows without holding the write lock for long."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sentinel.core.batching import batches
from sentinel.core.store.database import Store, Transaction

_READ_AT_ONCE = 20_000


class Rows(NamedTuple):
    """The rows that meet a condition. `key` lists the columns of the table's primary key.

    The search takes no lock. Each transaction checks its few rows again, as they may have changed.
    A change goes on as it is iterated, and yields the size of each batch that it has committed.
    """

    table: str
    key: str
    condition: str
    params: Sequence[object] = ()

    def delete(self, store: Store) -> Iterator[int]:
        return self._change(store, f"DELETE FROM {self.table}", (), None)

    def update(
        self,
        store: Store,
        assignments: str,
        *values: object,
        also: Callable[[Transaction], object] | None = None,
    ) -> Iterator[int]:
        """An updated row must no longer meet the condition. `also` runs in each transaction."""
        return self._change(store, f"UPDATE {self.table} SET {assignments}", values, also)

    def _change(
        self,
        store: Store,
        statement: str,
        values: Sequence[object],
        also: Callable[[Transaction], object] | None,
    ) -> Iterator[int]:
        search = f"SELECT {self.key} FROM {self.table} WHERE {self.condition} LIMIT {_READ_AT_ONCE}"
        by_key = " AND ".join(f"{column} = ?" for column in self.key.split(", "))
        # With `IS TRUE`, the planner cannot prefer an index on the condition to the primary key.
        change = f"{statement} WHERE {by_key} AND ({self.condition}) IS TRUE"
        while keys := store.query(search, *self.params):
            for batch in batches(keys):
                with store.transaction() as tx:
                    tx.execute_many(change, [(*values, *each, *self.params) for each in batch])
                    if also:
                        also(tx)
                yield len(batch)
            if len(keys) < _READ_AT_ONCE:
                return


def delete_in_batches(store: Store, table: str, key: str, condition: str, *params: object) -> None:
    sum(Rows(table, key, condition, params).delete(store))


def update_in_batches(store: Store, rows: Rows, assignments: str, *values: object) -> None:
    sum(rows.update(store, assignments, *values))
