"""The minions on which a drill is under way. It is stored, since any master may lead one."""

import contextlib
import time
from collections.abc import Iterator

from sentinel.core.store.connection import Reader, StoreError
from sentinel.core.store.database import Store
from sentinel.core.store.schema import counter, set_counter


def is_under_way(db: Reader, minion: str) -> bool:
    return time.time() < counter(db, f"drill {minion}")


@contextlib.contextmanager
def under_way(store: Store, minion: str, longest: float) -> Iterator[None]:
    """If the master dies meanwhile, it lapses after `longest` seconds."""
    with store.transaction() as tx:
        set_counter(tx, f"drill {minion}", int(time.time() + longest) + 1)
    try:
        yield
    finally:
        with contextlib.suppress(StoreError), store.transaction() as tx:
            tx.execute("DELETE FROM counters WHERE name = ?", f"drill {minion}")
