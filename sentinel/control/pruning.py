"""Deletes any number of rows without holding the write lock for long."""

from sentinel.core.store.database import Store

_READ_AT_ONCE = 20_000
_DELETED_AT_ONCE = 500


def delete_in_batches(store: Store, table: str, key: str, condition: str, *params: object) -> None:
    """Delete the rows that meet a condition. `key` lists the columns of the primary key.

    The search takes no lock. Each transaction checks its few rows again, as they may have changed.
    """
    search = f"SELECT {key} FROM {table} WHERE {condition} LIMIT {_READ_AT_ONCE}"
    by_key = " AND ".join(f"{column} = ?" for column in key.split(", "))
    # With `IS TRUE`, the planner cannot prefer an index on the condition to the primary key.
    delete = f"DELETE FROM {table} WHERE {by_key} AND ({condition}) IS TRUE"
    while keys := store.query(search, *params):
        for start in range(0, len(keys), _DELETED_AT_ONCE):
            batch = keys[start : start + _DELETED_AT_ONCE]
            with store.transaction() as tx:
                tx.execute_many(delete, [(*each, *params) for each in batch])
        if len(keys) < _READ_AT_ONCE:
            return
